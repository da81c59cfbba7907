from tracetap_record.plurals import plural


def test_only_one_is_singular():
    assert [plural(count, "request") for count in (0, 1, 1200)] == [
        "0 requests",
        "1 request",
        "1,200 requests",
    ]
    assert [plural(count, "reply is", "replies are") for count in (1, 2)] == ["1 reply is", "2 replies are"]
