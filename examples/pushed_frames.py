"""Keep your own capture loop, and push its frames: python pushed_frames.py M.ebm CAMERA"""

import sys
import threading

import cv2

import edgebayes as eb


def capture(source: str, feed: eb.Feed) -> None:
    camera = cv2.VideoCapture(source)
    while (frame := camera.read()[1]) is not None:
        feed.push(video=cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    feed.close()


feed = eb.Feed()
with eb.load(sys.argv[1]).stream(feed) as stream:
    threading.Thread(target=capture, args=(sys.argv[2], feed), daemon=True).start()
    for event in eb.EventDetector().follow(stream):
        print(event.label, event.event, f"uncertainty {event.uncertainty:.2f}", flush=True)
