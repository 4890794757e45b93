"""Random changes to a bundle's bytes, and to its contents under checksums that are made good."""

import copy
import io
import json
import re
import zipfile

import numpy as np
import safetensors.numpy

from edgebayes.bundle import archive

INTEGERS = (0, 1, -1, 2, 3, 7, 16, 17, 255, 4096, 2**16, 2**22, 2**26, 2**31, 2**32, 2**63, 10**30)
REALS = (0.0, -1.0, 0.5, 1 - 1e-16, 1e-300, 1e-38, 1e-9, 1e9, 3e38, -3e38, 1e300, -1e300)
ODDITIES = (None, True, "", "0", "graphs/0", [], {}, [[]], 1, 0.5)


class Forgery:
    """A bundle taken apart."""

    def __init__(self, content):
        with zipfile.ZipFile(io.BytesIO(content)) as source:
            self.members = {name: source.read(name) for name in source.namelist()}
        self.manifest = json.loads(self.members.pop("manifest.json"))
        self.model = self.manifest["model"]

    @property
    def tensors(self):
        return safetensors.numpy.load(self.members["tensors.safetensors"])

    def put_tensor(self, name, array):
        tensors = self.tensors | {name: np.array(array, order="C")}
        self.members["tensors.safetensors"] = safetensors.numpy.save(tensors)

    def sealed(self, method=zipfile.ZIP_STORED):
        """Its bytes, with the right checksums."""
        checksums = {name: archive._digest(it) for name, it in self.members.items()}
        self.manifest["checksums"] = checksums | {"model": archive._digest_json(self.model)}
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as target:
            for name, it in {"manifest.json": json.dumps(self.manifest), **self.members}.items():
                target.writestr(name, it)
        return file.getvalue()


def mutate(content, random):
    """Other bytes, and an account of the changes."""
    if random.random() < 0.05:
        return _scramble(content, random), "zip bytes"
    forgery = Forgery(content)
    graphs = [_change_graph] * 3 * ("graphs/0.xml" in forgery.members)
    options = [_change_manifest] * 4 + [_change_tensor] * 3 + graphs
    changes = random.choices(options, k=random.choice((1, 1, 1, 2, 3)))
    account = [change(forgery, random) for change in changes]
    if random.random() < 0.05:
        name = random.choice(sorted(forgery.members))
        forgery.members[name] = _scramble(forgery.members[name], random)
        account.append(f"bytes of {name}")
    return forgery.sealed(), "; ".join(account)


def _scramble(content, random):
    content = bytearray(content or b"\0")
    for _ in range(random.choice((1, 2, 8))):
        near = random.randrange(min(len(content), 300))  # headers lie at either end
        content[random.choice((near, -1 - near, random.randrange(len(content))))] = random.choice(
            (0, 255, random.randrange(256))
        )
    return bytes(content)


def _places(node, path=""):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key, f"{path}/{key}"
        if isinstance(node[key], dict | list):
            yield from _places(node[key], f"{path}/{key}")


def _change_manifest(forgery, random):
    places = list(_places(forgery.model))
    parent, key, path = random.choice(places)
    value, luck = parent[key], random.random()
    if luck < 0.08:
        del parent[key]
        return f"{path} removed"
    if luck < 0.16 and isinstance(parent, list):
        parent[key:key] = [copy.deepcopy(value) for _ in range(random.choice((1, 2, 100)))]
        return f"{path} repeated"
    if luck < 0.22:
        value = random.choice(ODDITIES)
    elif isinstance(value, bool):
        value = not value
    elif isinstance(value, int):
        value = random.choice((random.choice(INTEGERS), value + 1, value - 1, 2 * value))
    elif isinstance(value, float):
        value = random.choice(REALS)
    else:
        value = random.choice([it[at] for it, at, _ in places if type(it[at]) is type(value)])
    parent[key] = copy.deepcopy(value)
    return f"{path} = {value!r:.40}"


def _change_tensor(forgery, random):
    if not (tensors := forgery.tensors):
        return "nothing"
    name = random.choice(sorted(tensors))
    array, luck = tensors[name].copy(), random.random()
    path = next((at for it, key, at in _places(forgery.model) if it[key] == name), name)
    with np.errstate(all="ignore"):
        if luck < 0.08:
            array = array.astype(random.choice(("f2", "f4", "f8", "i8", "u1", "?")))
        elif luck < 0.2 or not array.size:
            flat = array.ravel()
            array = random.choice((array.T, flat, flat[:0], flat[1:], array[None], array.sum()))
        else:
            value = random.choice((*REALS, np.nan) if array.dtype.kind == "f" else range(256))
            where = random.choice((slice(None), random.randrange(array.size)))
            array.flat[where] = array.flat[where] * np.array(value) if luck < 0.5 else value
            path += f"[{where}] {'*' * (luck < 0.5)}= {value}"
    forgery.put_tensor(name, array)
    return f"{path} as {array.dtype}{array.shape}"


def _change_graph(forgery, random):
    name = random.choice([it for it in sorted(forgery.members) if it.startswith("graphs/")])
    content = forgery.members[name]
    if name.endswith(".bin"):
        at = 8 * random.randrange(len(content) // 8 + 1)
        word = np.int64(random.choice(INTEGERS[:-2])).tobytes()
        forgery.members[name] = content[:at] + word + content[at + 8 :]
        return f"{name}[{at}] = {word.hex()}"
    pattern = random.choice((rb'(?<=[">, ])-?\d+(?=["<,])', rb'(?<==")[^"]*', rb"<[^<>]*/>"))
    found = list(re.finditer(pattern, content))
    if not found:
        return "nothing"
    old, others = random.choice(found), [it[0] for it in found]
    new = random.choice((b"%d" % random.choice(INTEGERS), random.choice(others), b""))
    forgery.members[name] = content[: old.start()] + new + content[old.end() :]
    return f"{name}: {content[max(old.start() - 20, 0) : old.end()]!r:.90} to {new!r:.60}"
