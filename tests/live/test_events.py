import json

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import edgebayes as eb
from edgebayes.events.mqtt import MqttPublisher
from live import rig, toy

NAMES = {"r": "red", "g": "green", "b": "Background", "?": "red"}


def events(script):
    """One letter for each half second; ? is a prediction that is not certain."""
    predictions = (toy.prediction(NAMES[it], i / 2, it != "?") for i, it in enumerate(script))
    return [(it.event, it.label, it.start, it.end) for it in eb.EventDetector().follow(predictions)]


@pytest.mark.parametrize("script", ["", "r", "rgrgrg", "r?r?r?", "??????", "bbbbbb"])
def test_flicker_doubt_and_background_raise_nothing(script):
    assert events(script) == []


@pytest.mark.parametrize("script", ["?rrrrrr", "?rr??rr????", "?rrgrgrbbbb"])
def test_a_lapse_does_not_split_an_activity(script):
    assert events(script) == [("start", "red", 0.5, None), ("end", "red", 0.5, 3.0)]


def test_a_long_lapse_does_and_another_activity_takes_over_at_once():
    assert [event[:2] for event in events("rr???rrgg")] == [
        *[("start", "red"), ("end", "red")] * 2,
        *[("start", "green"), ("end", "green")],
    ]


def test_an_event_has_its_mean_uncertainty():
    predictions = [toy.prediction("red", i, uncertainty=it) for i, it in enumerate([0.1, 0.2, 0.6])]
    start, end = eb.EventDetector().follow(predictions)
    assert (start.uncertainty, end.uncertainty) == pytest.approx((0.15, 0.3))


@pytest.fixture
def heard(broker):
    """(topic, payload) of all that the broker passes on, even while this subscriber is away."""
    messages, subscribed = [], []
    client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
    client.username_pw_set("device", "s3cret/#")
    client.on_message = lambda _, __, it: messages.append((it.topic, it.payload.decode()))
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("#", qos=1)
    client.loop_start()
    rig.wait_until(lambda: subscribed)
    yield messages
    client.disconnect()


def payloads(heard, topic):
    return [payload for name, payload in heard if name == f"site/kitchen/{topic}"]


def test_live_publishes_and_outlasts_a_broker_restart(edgebayes, toy_path, camera, broker, heard):
    live = edgebayes("live", toy_path, "--camera", camera.url, "--mqtt", broker.url, "--json")
    rig.wait_until(lambda: payloads(heard, "events") and payloads(heard, "predictions"))
    broker.stop()
    camera.show(toy.pictures("green"))
    for _ in range(4):
        live.until(lambda it: it["label"] == "green" and it["certain"])
    broker.start()
    rig.wait_until(lambda: payloads(heard, "status").count("online") == 2)
    live.process.terminate()
    assert live.wait() == 0
    rig.wait_until(lambda: payloads(heard, "status")[-1] == "offline")
    sent = [json.loads(it) for it in dict.fromkeys(payloads(heard, "events"))]
    story = [f"{it['label']} {it['event']}" for it in sent]
    assert story[:1] + story[-1:] == ["red start", "green end"]
    assert {"red end", "green start"} <= set(story)  # they happened while the broker was away
    assert all(it["time"] > 1e9 for it in sent)
    assert "s3cret" not in "".join(live.output + live.errors) + str(heard)


def test_a_refusal_is_logged_without_the_password(broker, caplog):
    caplog.set_level("WARNING")  # a failed OpenVINO conversion leaves the root logger at ERROR
    with MqttPublisher(f"mqtt://device:wrong-secret@127.0.0.1:{broker.port}"):
        rig.wait_until(lambda: "refuses the connection: Not authorized" in caplog.text)
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1",
        "http://a:secret@127.0.0.1",
        "mqtt://a:secret/x@127.0.0.1",
        "mqtt://a:secret#@127.0.0.1",
        "mqtt://127.0.0.1:secret",
        "mqtt://127.0.0.1/a/+",
    ],
)
def test_a_bad_broker_address_is_refused_without_quoting_it(url):
    with pytest.raises(eb.InputError) as caught:
        MqttPublisher(url)
    assert "secret" not in str(caught.value) and caught.value.__context__ is None
