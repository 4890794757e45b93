"""Say what a camera and a microphone show: python live_demo.py M.ebm [CAMERA [MICROPHONE]]"""

import sys

import edgebayes as eb

model = eb.load(sys.argv[1])
camera = eb.Camera(*sys.argv[2:3])
microphone = eb.Microphone(*sys.argv[3:4])

with model.stream(camera, microphone) as stream:
    for p in stream:
        answer = p.label if p.certain else "not sure"
        left_out = {name: it.reason for name, it in p.modalities.items() if not it.used}
        print(f"{p.end:6.1f} s  {answer}  uncertainty {p.uncertainty:.2f}", left_out, flush=True)
