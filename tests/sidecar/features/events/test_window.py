from sidecar.features.events.feed import Window


def test_a_window_follows_the_pace_of_acknowledgements_until_the_subscriber_chooses_one():
    window, sizes = Window(0, now=0), []
    for now, (chosen, acknowledged) in enumerate([(0, 5000), (0, 50_000), (0, 3), (4, 5000), (0, 5000)], 1):
        window.update(chosen, acknowledged, now)
        sizes.append(window.size)
    assert sizes == [500, 1024, 32, 4, 4]
