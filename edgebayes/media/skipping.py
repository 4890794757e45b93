"""Spares a decoder the frames that no track samples and no other frame is predicted from.

The frames that remain are the same to the bit, and so are the windows made from them.
"""

import itertools
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from edgebayes.media.timed import LONGEST_PAUSE, slot_at

_REMEMBERED = 32  # packets; codecs reorder at most 16
_PROGRESSIVE = 1  # FFmpeg's AV_FIELD_PROGRESSIVE
_WHOLE_PICTURES = {"mjpeg", "prores", "dnxhd", "dvvideo"}  # no frame depends on another


def triage(stream: Any, origin: float, rates: Collection[float]) -> Iterator[tuple[Any, bool]]:
    """Each packet of a stream, and whether to decode it for tracks that sample at `rates` a second.

    Where only the decoder can tell that a frame is unreferenced, it is given leave to skip it.
    """
    decoder, packets = stream.codec_context, stream.container.demux(stream)
    is_whole = decoder.name in _WHOLE_PICTURES
    is_regular = bool(rates) and (is_whole or _marks_references(decoder))
    tick = float(stream.time_base)
    known: deque[float] = deque(maxlen=_REMEMBERED)
    pairs: Iterator[tuple[Any, Any]] = itertools.pairwise(itertools.chain(packets, [None]))
    for packet, following in pairs:
        # Times that need repair are not those by which the frames will be sampled.
        is_regular = is_regular and _runs_on(packet, following)
        is_spare = False
        if is_regular and not packet.is_discard:
            time = packet.pts * tick - origin
            is_regular = time not in known
            # In other codecs a later frame counts only if it was stored earlier, which keeps out
            # the files that reorder frames without saying so in their times.
            is_followed = is_whole and not following.is_discard
            others = [*known, following.pts * tick - origin] if is_followed else known
            is_spare = is_regular and _is_spare(time, others, rates)
            known.append(time)
        if known and not is_whole:
            decoder.skip_frame = "NONREF" if is_spare else "DEFAULT"
        yield packet, not (is_spare and is_whole)


def _marks_references(decoder: Any) -> bool:
    """Whether a packet that the codec calls unreferenced is of no use to any other."""
    if decoder.name not in ("h264", "hevc") or decoder.field_order != _PROGRESSIVE:
        return False  # the two fields of an interlaced frame may be two packets
    # In HEVC a higher temporal layer may still use it. The header counts the layers.
    header = decoder.extradata or b""
    return decoder.name == "h264" or (
        len(header) > 21 and header[0] == 1 and (header[21] >> 3) & 7 == 1
    )


def _runs_on(packet: Any, following: Any) -> bool:
    """Whether both packets are fully timed, one after the other on the same clock."""
    if following is None or packet.pts is None or following.pts is None or not packet.duration:
        return False
    in_order = packet.dts is None or following.dts is None or following.dts > packet.dts
    return in_order and abs(following.pts - packet.pts) * float(packet.time_base) < LONGEST_PAUSE


def _is_spare(time: float, others: Collection[float], rates: Collection[float]) -> bool:
    """A track takes the first frame of each slot, and the last before a gap or the end."""
    before = max((it for it in others if it < time), default=None)
    after = min((it for it in others if it > time), default=None)
    if before is None or after is None:
        return False
    return all(
        slot_at(before, rate) == slot_at(time, rate) >= slot_at(after, rate) - 1 for rate in rates
    )
