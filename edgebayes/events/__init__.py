"""Turns predictions into the starts and ends of activities, and tells others about them."""

from edgebayes.events.detection import BACKGROUND, Event, EventDetector

__all__ = ["BACKGROUND", "Event", "EventDetector"]
