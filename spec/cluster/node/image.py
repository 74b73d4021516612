#!/usr/bin/env python3
"""Writes an archive of images: a pod's sandbox, a Node service, and the fleet's, as its Dockerfile would make it.

image.py BUSYBOX NODE PACKAGE_FOLDER OUT.tar
"""
import hashlib, io, json, re, subprocess, sys, tarfile

busybox, node, package, out = sys.argv[1:]
layer = io.BytesIO()
with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
    tar.add(busybox, "bin/busybox")
    tar.add(node, "bin/node")
    for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", node], text=True)):
        tar.add(library, library.lstrip("/"))
    for name in ("sh", "sleep", "cat", "ls", "kill", "ps", "env", "cp"):
        link = tarfile.TarInfo(f"bin/{name}")
        link.type, link.linkname = tarfile.SYMTYPE, "busybox"
        tar.addfile(link)
    env = tarfile.TarInfo("usr/bin/env")
    env.type, env.linkname = tarfile.SYMTYPE, "/bin/busybox"
    tar.addfile(env)
package_layer = io.BytesIO()
with tarfile.open(fileobj=package_layer, mode="w") as tar:
    tar.add(package, "package")
files = {"layer.tar": layer.getvalue(), "package.tar": package_layer.getvalue()}
images = {
    "pause": (["/bin/sh", "-c", "trap exit TERM; sleep 2147483 & wait"], ["layer.tar"]),
    "service": (["node", "server.js"], ["layer.tar"]),
    "fleet": (["sh"], ["layer.tar", "package.tar"]),
}
for name, (command, layers) in images.items():
    files[f"{name}.json"] = json.dumps({
        "architecture": "amd64", "os": "linux",
        "config": {"Env": ["PATH=/bin"], "WorkingDir": "/app", "Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(files[each]).hexdigest()}" for each in layers]},
    }).encode()
files["manifest.json"] = json.dumps([
    {"Config": f"{name}.json", "RepoTags": [f"localhost/{name}:lab"], "Layers": layers}
    for name, (_, layers) in images.items()
]).encode()
with tarfile.open(out, "w") as tar:
    for name, data in files.items():
        info = tarfile.TarInfo(name)
        info.size = len(data)
        tar.addfile(info, io.BytesIO(data))
