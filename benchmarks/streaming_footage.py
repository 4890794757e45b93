"""Videos for the streaming benchmarks, made from ucf7's training clips and kept in the cache."""

import csv
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from edgebayes.files import cache_folder

_CLIPS = 75  # of 4 s each


@dataclass(frozen=True)
class Kind:
    """So many `seconds` are encoded with these `filters` and `quality`. Longer videos loop them."""

    seconds: int
    filters: str
    quality: str


# Enlarged pictures would be too easy to decode, so they get grain and a camera's bit rate.
KINDS = {
    "240p": Kind(300, "fps=25", "-crf 23"),
    "1080p": Kind(8, "fps=30,scale=1920:1080,noise=alls=5:allf=t", "-b:v 5M"),
    "4K": Kind(4, "fps=30,scale=3840:2160,noise=alls=5:allf=t", "-b:v 15M"),
    "1080p, still": Kind(
        8,
        "trim=end_frame=1,scale=1920:1080,loop=-1:1,setpts=N/30/TB,noise=alls=5:allf=t",
        "-r 30 -b:v 2M",
    ),
}


def footage(data: Path, kind: str, seconds: int) -> Path:
    """H.264 with B-frames, and AAC in stereo at 48 kHz."""
    recipe, clips = KINDS[kind], _joined_clips(data)
    encoding = f"-an -t {recipe.seconds} -vf {recipe.filters} -c:v libx264 -preset veryfast"
    picture = _made(f"{kind}.mp4", "-i", clips, *f"{encoding} {recipe.quality}".split())
    sound = _made("sound.m4a", "-i", clips, "-vn", "-af", "aresample=48000:async=1", "-ac", "2")
    looped = ("-stream_loop", "-1", "-i", picture, "-stream_loop", "-1", "-i", sound)
    return _made(f"{kind} {seconds}.mp4", *looped, "-t", str(seconds), "-c", "copy")


def _joined_clips(data: Path) -> Path:
    with (data / "ucf7/train.csv").open() as file:
        names = random.Random(0).sample([row["path"] for row in csv.DictReader(file)], _CLIPS)
    listing = cache_folder("footage") / "clips.txt"
    listing.write_text("".join(f"file '{(data / 'ucf7' / it).resolve()}'\n" for it in names))
    return _made("clips.mp4", "-f", "concat", "-safe", "0", "-i", listing, "-c", "copy")


def _made(name: str, *arguments: str | Path) -> Path:
    path = cache_folder("footage") / name
    if not path.exists():
        partial = path.with_stem("partial")
        subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments, partial], check=True)
        partial.replace(path)
    return path
