import itertools
import threading
import time

import pytest

from lupi_jax.threads import map_ahead


@pytest.mark.parametrize("count", [0, 1, 3, 20])
def test_results_keep_their_order_when_later_items_finish_first(count):
    def square(x):
        time.sleep(0.003 * (2 - x % 3))
        return x * x

    assert list(map_ahead(square, range(count), 3, 4)) == [x * x for x in range(count)]


def test_the_consumer_draws_only_the_pending_items_and_closing_finishes_them():
    drawers, done = [], []
    items = (drawers.append(threading.get_ident()) or x for x in itertools.count())
    results = map_ahead(lambda x: time.sleep(0.01) or done.append(x), items, 2, 5)
    next(results)
    results.close()
    assert drawers == [threading.get_ident()] * 5
    assert sorted(done) == list(range(5))


def test_an_error_follows_the_results_before_it():
    results = map_ahead(lambda x: 6 // x, [3, 2, 0, 1], 2, 4)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)
