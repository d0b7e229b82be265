"""What a list of hosts admits. Nothing here opens a socket or resolves a name."""

import pytest

from ralx_workers.sandbox.network.hosts import is_public, judge, normalised, target_of


def test_an_entry_has_one_spelling():
    spellings = {
        "Example.ORG.": "example.org",
        "*.Example.net.:08443": "*.example.net:8443",
        "bücher.example": "xn--bcher-kva.example",
        "127.0.0.1:8080": "127.0.0.1:8080",
        "::1": "[::1]",
        "[2001:DB8:0::1]:443": "[2001:db8::1]:443",
        "[::ffff:192.0.2.1]": "192.0.2.1",
    }
    assert {entry: normalised(entry) for entry in spellings} == spellings
    assert [normalised(entry) for entry in spellings.values()] == [*spellings.values()]


@pytest.mark.parametrize(
    ("advice", "entries"),
    [
        ("without the scheme", ["https://example.org"]),
        ("one name or address", ["example.org/simple", "10.0.0.0/8"]),
        ("entry of its own", ["a.example,b.example"]),
        ("whole first part", ["*", "*:443", "a.*.example", "*example.org", "*.*.example"]),
        ("list each address", ["*.192.0.2.1"]),
        ("1 to 65535", ["a.example:", "a.example:0", "a.example:65536", "a.example:https", "a.example:٤٤"]),
        ("letters, digits", ["", ".", "*.", "a..b", ".example.org", "a b", "me@a.example", "a\n", "a" * 64]),
        ("four plain numbers", ["0x7f.1", "2130706433", "127.1", "0177.0.0.1", "0x7f000001", "1.2.3.256"]),
        ("IPv6 address as in", ["[::1", "[::1]80", "[example.org]", "a:b:c"]),
        ("without a zone", ["[fe80::1%eth0]"]),
        ("ASCII form", ["faß.example"]),
    ],
)
def test_a_bad_entry_is_told_what_to_write(advice, entries):
    for entry in entries:
        with pytest.raises(ValueError, match=f"is not a host: .*{advice}"):
            normalised(entry)


def verdicts(lists, *targets):
    return [judge(lists, target_of(target)) for target in targets]


def test_a_name_admits_only_itself_and_a_port_only_that_port():
    lists = (("example.org", "example.net:8443", "[::1]:80"),)
    assert set(verdicts(lists, "example.org:1", "EXAMPLE.org.:443", "example.net:8443", "[0::1]:80")) == {
        "admitted"
    }
    others = "a.example.org:443", "badexample.org:443", "example.org.test:443", "example.net:443", "[::1]:81"
    assert set(verdicts(lists, *others)) == {"refused"}


def test_a_wildcard_admits_the_names_below_it_if_they_are_public():
    lists = (("*.example.net:8443",),)
    assert set(verdicts(lists, "a.example.net:8443", "a.b.example.net:8443")) == {"if public"}
    assert set(verdicts(lists, "example.net:8443", "aexample.net:8443", "a.example.net:443")) == {"refused"}
    with pytest.raises(ValueError, match="wildcard"):
        target_of("*.example.net:8443")


def test_nested_lists_intersect():
    outer, inner = ("*.example.net", "a.test", "b.test"), ("x.example.net:443", "b.test", "c.test")
    targets = "x.example.net:443", "x.example.net:80", "y.example.net:443", "a.test:1", "b.test:1", "c.test:1"
    expected = ["if public", "refused", "refused", "refused", "admitted", "refused"]
    assert verdicts((outer, inner), *targets) == verdicts((inner, outer), *targets) == expected
    assert set(verdicts((outer, ()), *targets) + verdicts((), *targets)) == {"refused"}


def test_only_addresses_on_the_internet_are_public():
    public = ["93.184.216.34", "172.32.0.1", "100.128.0.1"]
    private = ["10.1.2.3", "172.16.0.1", "192.168.1.1", "127.0.0.2", "169.254.1.1", "100.64.0.1", "0.0.0.0"]
    private += ["224.0.0.1", "255.255.255.255", "198.18.0.1", "240.0.0.1"]

    def forms(address):
        hex_form = "{:02x}{:02x}:{:02x}{:02x}".format(*map(int, address.split(".")))
        return [address, f"::ffff:{address}", f"64:ff9b::{address}", f"2002:{hex_form}::1"]

    assert [form for address in public for form in forms(address) if not is_public(form)] == []
    assert [form for address in private for form in forms(address) if is_public(form)] == []
    assert is_public("2606:2800:220:1::1")
    ipv6 = "::", "::1", "fe80::1%lo", "fec0::1", "fd00::1", "ff0e::1", "::10.0.0.1", "64:ff9b:1::1", "2001::1"
    assert [address for address in ipv6 if is_public(address)] == []
