"""The state machine: any sequence of moves on a real session must show just what the model allows."""

import sys
from signal import SIGCONT, SIGSTOP

from hypothesis import HealthCheck, Phase, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from proof.cast import ENDINGS, Cast
from proof.model import HOST, Job, World
from proof.puppet import STEPS, ending_of, round_trip
from proof.stage import PATIENCE, account, values_in
from ralx.host.session import Stdio
from ralx.runtime.process.streams import PrefixSink
from ralx.syntax.source import Source
from ralx_workers.cancellation import Cancellation

MAX_LIVE = 8
RAL_ENDINGS = {
    "return 1": ("ok", 0),
    "fail [status: 3, message: 'no']": ("err", 3),
    "exit 4": ("err", 4),
}

picks = st.integers(0, 59)
endings = st.sampled_from(["return", "fail", "exit", "segfault", "kill"])
jobs = st.tuples(st.integers(0, 2), st.booleans(), st.booleans())
"""Its retries, whether it is a service, and whether it says when it is ready."""
job_moves = endings | st.sampled_from(["get ready", "cancel in the pause"])
interrupts = st.none() | st.integers(0, 2)
has_room = precondition(lambda self: len(self.cast.unsettled) < MAX_LIVE)
has_attentive = precondition(lambda self: self.cast.attentive)
has_live = precondition(lambda self: self.cast.live)
has_handles = precondition(lambda self: self.cast.handles)


def among(choices, pick):
    """Counted from the newest. A plain number keeps hypothesis's draws the same however a race went."""
    return list(choices)[~(pick % len(choices))]


class Delivery(RuleBasedStateMachine):
    def __init__(self, tally):
        super().__init__()
        self.tally = tally
        self.cast = Cast()
        self.stage, self.model = self.cast.stage, self.cast.model
        self.history = []

    def actor(self, pick, *, with_handles=False):
        actors = [HOST, *self.cast.attentive]
        return among([who for who in actors if self.cast.knows[who] or not with_handles], pick)

    def speaker(self, parent=HOST):
        label = self.cast.spawn(parent)
        self.cast.post(label, "surface")
        return label

    def fresh_turn(self):
        self.cast.leave_turn()
        self.cast.enter_turn()

    @has_room
    @rule(parent=picks, values=st.integers(0, 3), how=st.none() | endings)
    def spawn(self, parent, values, how):
        label = self.cast.spawn(self.actor(parent))
        for _ in range(values):
            self.cast.post(label, "surface")
        if how:
            self.cast.end(label, how)

    @has_room
    @rule(parent=picks, needs=st.lists(picks, max_size=2), job=jobs, then=st.lists(job_moves, max_size=3))
    def spawn_a_job(self, parent, needs, job, then):
        cast, parent = self.cast, self.actor(parent)
        needs = [among(cast.knows[parent], pick) for pick in needs if cast.knows[parent]]
        job = Job(needs, *job)
        # A retry cancels the attempt's services. The model checker has every order of those endings.
        job.is_service &= parent == HOST or not cast.jobs[parent].retries
        self.play(cast.spawn(parent, job), then)

    @has_room
    @rule(first=jobs, second=jobs, is_awaited=st.booleans(), then=st.lists(job_moves, max_size=4))
    def spawn_a_chain(self, first, second, is_awaited, then):
        cast = self.cast
        need = cast.spawn(HOST, Job([], *first))
        middle = cast.spawn(HOST, Job([need], *second))
        last = cast.spawn(HOST, Job([middle]))
        if is_awaited and len(cast.waits) < 4:
            cast.join(HOST, [last, need])
        self.play(need, then)

    def play(self, label, moves):
        """Before each move, the job surfaces a value."""
        cast = self.cast
        for move in moves:
            if label not in cast.live:
                return
            cast.post(label, "surface")
            if move == "get ready":
                if label in self.unready:
                    cast.get_ready(label)
            elif move == "cancel in the pause":
                cast.end(label, "fail", cancels_retry=True)
            else:
                cast.end(label, move)

    @property
    def unready(self):
        jobs = self.cast.jobs
        return [label for label in self.cast.attentive if jobs[label].is_probed and not jobs[label].is_ready]

    @precondition(lambda self: self.unready)
    @rule(who=picks)
    def get_ready(self, who):
        self.cast.get_ready(among(self.unready, who))

    @rule(who=picks, verb=st.sampled_from(["surface", "notify"]))
    def post(self, who, verb):
        self.cast.post(self.actor(who), verb)

    @has_attentive
    @rule(who=picks)
    def overflow(self, who):
        self.cast.tell(label := among(self.cast.attentive, who), "overflow")
        self.cast.oversized += 1
        self.model.do(World.overflow, label)

    @has_attentive
    @rule(who=picks, how=endings)
    def end(self, who, how):
        self.cast.end(among(self.cast.attentive, who), how)

    @has_attentive
    @rule(who=picks)
    def hang(self, who):
        self.cast.tell(label := among(self.cast.attentive, who), "hang")
        self.cast.hung.add(label)

    @has_live
    @rule(who=picks)
    def kill(self, who):
        self.cast.end(among(self.cast.live, who), "kill")

    @precondition(lambda self: self.cast.has_one_oldest and self.cast.ceilings < 3)
    @rule()
    def reach_the_ceiling(self):
        self.cast.end(next(iter(self.cast.live)), "ceiling")

    @has_handles
    @rule(who=picks, whom=picks)
    def cancel(self, who, whom):
        who = self.actor(who, with_handles=True)
        label = among(self.cast.knows[who], whom)
        if label not in self.cast.ended:
            self.cast.end(label, "cancel", by=who)
        elif who == HOST:
            self.cast.port.cancel(self.cast.handles[label])
        else:
            self.cast.tell(who, "cancel", label)

    @has_handles
    @rule(who=picks, whom=picks)
    def poll(self, who, whom):
        who = self.actor(who, with_handles=True)
        label = among(self.cast.knows[who], whom)
        if who == HOST:
            ending = ending_of(self.cast.port.poll(self.cast.handles[label]).outcome)
        else:
            ending = self.cast.tell(who, "poll", label)
        assert ending == self.cast.ended.get(label), f"{label} polls as {ending}"

    @precondition(lambda self: self.cast.handles and len(self.cast.waits) < 4)
    @rule(who=picks, whom=st.lists(picks, min_size=1, max_size=3))
    def await_or_race(self, who, whom):
        who = self.actor(who, with_handles=True)
        self.cast.join(who, [among(self.cast.knows[who], pick) for pick in whom])

    @precondition(lambda self: self.cast.handles.keys() & self.cast.ended.keys())
    @rule(whom=picks, after=st.integers(0, 2))
    def interrupt_an_await(self, whom, after):
        self.cast.enter_turn()
        label = among([label for label in self.cast.handles if label in self.cast.ended], whom)
        with self.stage.interrupted_after(after):
            self.cast.port.join([self.cast.handles[label]], Cancellation())
        self.model.do(World.pull_some, label, after)

    @precondition(lambda self: len(self.cast.handles) > 1)
    @rule(whom=picks)
    def forget_a_handle(self, whom):
        """So that results are freed, and their flags used again."""
        del self.cast.handles[label := among(self.cast.handles, whom)]
        self.cast.knows[HOST].remove(label)

    @precondition(lambda self: len(self.cast.unsettled) < MAX_LIVE and len(self.model.worlds) < 50)
    @rule(workers=st.integers(1, 3), threads=st.integers(0, 2), how=endings, with_kill=st.booleans())
    def contend(self, workers, threads, how, with_kill):
        """Several awaiters race for one batch, and one of them may be killed as they do."""
        target = self.speaker()
        awaiters = [self.speaker() for _ in range(workers)]
        for who in awaiters + [HOST] * threads:
            self.cast.join(who, [target])
        self.cast.end(target, how, victim=awaiters[0] if with_kill else None)

    @has_room
    @rule(
        step=st.sampled_from(STEPS),
        meanwhile=st.lists(st.sampled_from(["await", "boundary", "clear"]), max_size=2),
        survives=st.booleans(),
        await_after=st.booleans(),
    )
    def stop_a_claimant(self, step, meanwhile, survives, await_after):
        cast = self.cast
        self.fresh_turn()
        cast.end(target := self.speaker(), "return")
        claimant = self.speaker()
        assert cast.tell(claimant, "join_haltingly", target, step) == step
        cast.signal(claimant, SIGSTOP)
        for move in meanwhile:
            if move == "await":
                cast.enter_turn()
                cast.port.join([cast.handles[target]], Cancellation())
                if step == "answered":
                    self.model.do(World.pull, target, HOST)
            elif move == "boundary":
                cast.leave_turn()
                self.stage.session.boundary()
                self.model.do(World.boundary, None, target)
            else:
                cast.clear(cancel=False)
        if survives:
            cast.signal(claimant, SIGCONT)
            cast.tell(claimant, "go on")
            self.model.do(World.pull, target, claimant)
        else:
            cast.end(claimant, "kill")
        if await_after:
            cast.join(HOST, [target])

    @rule(ending=st.sampled_from(list(RAL_ENDINGS)), then=st.sampled_from(["poll", "await", "race"]))
    def run_ral(self, ending, then):
        """A block with a `par` inside, in the language itself."""
        self.fresh_turn()
        values = [self.cast.new_value() for _ in range(3)]
        first, second, last = (number for _, number in values)
        label, loser = f"r{first}", f"r{second}"
        body = f"par {{ |n| surface `v $n }} [{first}, {second}] 0; surface `v {last}; {ending}"
        code = f"let h = spawn '{label}' {{ {body} }}\n"
        if then == "race":
            code += f"let slow = spawn '{loser}' {{ sleep 600; return 1 }}\nrace [$slow, $h]"
        else:
            code += f"{then} $h"
        session, sink = self.stage.session, PrefixSink(0)
        result = session.run(session.compile(Source(code, "proof")), Stdio(None, sink, sink), Cancellation())
        assert result.status == (0 if then == "poll" else RAL_ENDINGS[ending][1]), result
        self.model.do(World.spawn, HOST, label)
        for value in values:
            self.model.do(World.surface, label, value)
        self.stage.logged(self.stage.endings, label)
        self.model.do(World.settle, label, RAL_ENDINGS[ending])
        if then != "poll":
            self.model.do(World.pull, label, HOST)
        if then == "race":
            self.stage.logged(self.stage.endings, loser)
            self.model.do(World.spawn, HOST, loser)
            self.model.do(World.settle, loser, ENDINGS["cancel"])

    @rule(interrupted_after=interrupts)
    def boundary(self, interrupted_after):
        self.cast.leave_turn()
        with self.stage.interrupted_after(interrupted_after):
            self.stage.session.boundary()
        self.model.do(World.boundary, interrupted_after)

    @rule(cancel=st.booleans(), ends_turn=st.booleans())
    def clear(self, cancel, ends_turn):
        self.cast.clear(cancel)
        if ends_turn:
            self.cast.leave_turn()

    @invariant()
    def no_boundary_comes_inside_a_turn(self):
        if self.stage.in_turn:
            assert self.cast.threads.submit(self.stage.session.boundary).result(PATIENCE) == 0
        assert not self.stage.intruders, self.stage.intruders

    @invariant()
    def each_value_is_where_the_model_has_it(self):
        round_trip(self.cast.port)
        self.stage.read_log()
        screen, self.stage.screen = self.stage.screen, []
        self.history += values_in(screen)
        self.model.look(screen, self.stage.dropped)

    @invariant()
    def just_the_unended_workers_are_unsettled(self):
        self.cast.check_running()

    @invariant()
    def the_boundary_waits_for_all_but_services(self):
        has_work = any(not self.cast.jobs[label].in_service for label in self.cast.unsettled)
        legal = {has_work or bool(world.inbox) for world in self.model.worlds}
        assert self.cast.port.boundary().wait(0) in legal

    def finish(self):
        """Every handle settles, and then every value has met exactly one fate."""
        cast = self.cast
        while cast.live:
            label = next(iter(cast.live))
            cast.end(label, "return" if label in cast.attentive else "kill")
            self.each_value_is_where_the_model_has_it()
        self.boundary(None)
        self.each_value_is_where_the_model_has_it()
        for label in list(cast.handles):
            cast.join(HOST, [label])
        self.each_value_is_where_the_model_has_it()
        dropped = values_in(self.model.worlds[0].dropped)
        account(self.tally, self.stage, cast.surfaced, self.history, dropped, cast.oversized)

    def teardown(self):
        try:
            if not isinstance(sys.exception(), Exception):
                self.finish()
        finally:
            self.cast.close()


def explore(tally, runs, seed):
    """No shrinking: a race need not go the same way twice, and the failing steps are printed as they ran."""
    profile = settings(
        max_examples=runs,
        stateful_step_count=40,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seeded(seed)(lambda: Delivery(tally)), settings=profile, _min_steps=30)
