#!/usr/bin/env python3
"""Writes an archive of images: a pod's sandbox, and a Node service.

image.py BUSYBOX NODE OUT.tar
"""
import hashlib, io, json, re, subprocess, sys, tarfile

busybox, node, out = sys.argv[1:]
layer = io.BytesIO()
with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
    tar.add(busybox, "bin/busybox")
    tar.add(node, "bin/node")
    for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", node], text=True)):
        tar.add(library, library.lstrip("/"))
    for name in ("sh", "sleep", "cat", "ls", "kill", "ps", "env"):
        link = tarfile.TarInfo(f"bin/{name}")
        link.type, link.linkname = tarfile.SYMTYPE, "busybox"
        tar.addfile(link)
    # Debian's busybox has no printenv.
    tar.add("/usr/bin/printenv", "bin/printenv")
    env = tarfile.TarInfo("usr/bin/env")
    env.type, env.linkname = tarfile.SYMTYPE, "/bin/busybox"
    tar.addfile(env)
files = {"layer.tar": layer.getvalue()}
images = {
    "pause": ["/bin/sh", "-c", "trap exit TERM; sleep 2147483 & wait"],
    "service": ["node", "server.js"],
}
for name, command in images.items():
    files[f"{name}.json"] = json.dumps({
        "architecture": "amd64", "os": "linux",
        "config": {"Env": ["PATH=/bin"], "WorkingDir": "/app", "Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }).encode()
files["manifest.json"] = json.dumps([
    {"Config": f"{name}.json", "RepoTags": [f"localhost/{name}:lab"], "Layers": ["layer.tar"]} for name in images
]).encode()
with tarfile.open(out, "w") as tar:
    for name, data in files.items():
        info = tarfile.TarInfo(name)
        info.size = len(data)
        tar.addfile(info, io.BytesIO(data))
