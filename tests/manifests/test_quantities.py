import pytest

from rackwise.manifests import ManifestError, quantity, resources


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("memory", "67001489817600m", 67001489818),
        ("memory", "62.4Gi", 67001489818),
        ("memory", "1k", 1000),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "9223372036854775807", 2**63 - 1),
        ("memory", "1e-100", 1),
        ("memory", "0" * 63 + "1", 1),
        ("cpu", ".5", 500),
        ("cpu", "5.", 5000),
        ("cpu", "+1", 1000),
        ("cpu", "100u", 1),
        ("cpu", 0.1, 100),
        ("cpu", 3, 3000),
        ("nvidia.com/gpu", "8000m", 8),
    ],
)
def test_quantities_are_exact_and_round_up(resource, text, amount):
    assert quantity(resource, text) == amount


@pytest.mark.parametrize(
    ("resource", "text", "cause"),
    [
        ("memory", "1K", "not a quantity"),
        ("memory", "1GB", "not a quantity"),
        ("memory", "", "not a quantity"),
        ("memory", "٣", "not a quantity"),
        ("memory", "1e3Gi", "not a quantity"),
        ("memory", float("nan"), "not a quantity"),
        ("memory", True, "expected a quantity"),
        ("memory", "-1", "negative"),
        ("memory", "8Ei", "64 bits"),
        ("cpu", "9223372036854776", "64 bits"),
        ("memory", "1e-101", "limit of 100"),
        ("memory", "1e999999999999", "limit of 100"),
        ("memory", "0" * 64 + "1", "limit of 64"),
        ("nvidia.com/gpu", "0.5", "fraction"),
    ],
)
def test_bad_quantities_are_refused(resource, text, cause):
    with pytest.raises(ManifestError, match=cause):
        quantity(resource, text)


def test_a_resource_list_is_read_by_name():
    assert resources({"cpu": 2, "memory": "1Ki"}) == {"cpu": 2000, "memory": 1024}
    with pytest.raises(ManifestError) as caught:
        resources({"cpu": 2, "memory": [1]})
    assert caught.value.field == "memory"
