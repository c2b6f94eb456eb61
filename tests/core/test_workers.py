import threading

import pytest

from jaxsct.core.workers import one_ahead


def test_the_next_loads_while_this_is_used_and_a_failure_stays_with_its_key():
    began = [threading.Event() for _ in range(3)]

    def load(key):
        began[key].set()
        return 1 / (key - 1)

    loading = one_ahead(load, range(3))
    assert next(loading).result() == -1
    assert began[1].wait(10) and not began[2].is_set()
    with pytest.raises(ZeroDivisionError):
        next(loading).result()
    assert [each.result() for each in loading] == [1]
