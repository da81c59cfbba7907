from tracetap_record.rounding import rounded


def test_a_large_number_never_gets_an_exponent():
    values = (0.1254, 41.53, 99.96, 101.2, 1234.5678, -2.5e6, 7)
    assert list(map(rounded, values)) == ["0.125", "41.5", "100", "101", "1,235", "-2,500,000", "7"]
