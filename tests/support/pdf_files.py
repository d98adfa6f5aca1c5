"""Small PDFs, good and bad, written object by object."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

WIDTH, HEIGHT = 600, 800
ENCRYPTION = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'a1' * 32}> /U <{'b2' * 32}> >> /ID [<00> <00>]"


@dataclass(frozen=True)
class Page:
    text: str = ""
    picture: np.ndarray | None = None  # RGB, stretched over the page.
    drawing: bytes = b""  # More operators.
    annotations: Sequence[str] = ()  # The entries of each one's dictionary.


def stream(data: bytes, entries: str = "") -> bytes:
    packed = zlib.compress(data, 1)
    return f"<< {entries} /Filter /FlateDecode /Length {len(packed)} >>\nstream\n".encode() + packed + b"\nendstream"


def pdf(*pages: Page | str, trailer: str = "") -> bytes:
    objects = [b"", b"", b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"]

    def add(body: bytes | str) -> str:
        objects.append(body.encode() if isinstance(body, str) else body)
        return f"{len(objects)} 0 R"

    kids, fields = [], []
    for page in (Page(page) if isinstance(page, str) else page for page in pages):
        content, resources = page.drawing, "/Font << /F 3 0 R >>"
        if page.picture is not None:
            height, width, _ = page.picture.shape
            entries = f"/Subtype /Image /Width {width} /Height {height} /ColorSpace /DeviceRGB /BitsPerComponent 8"
            resources += f" /XObject << /I {add(stream(page.picture.tobytes(), entries))} >>"
            content += f" q {WIDTH} 0 0 {HEIGHT} 0 0 cm /I Do Q".encode()
        lines = "".join(f"<{line.encode('cp1252').hex()}> Tj T* " for line in page.text.splitlines())
        content += f" BT /F 10 Tf 12 TL 20 780 Td {lines} ET".encode()
        marks = [add(f"<< /Type /Annot /Rect [20 20 200 40] {entries} >>") for entries in page.annotations]
        fields += [mark for mark, entries in zip(marks, page.annotations, strict=True) if "/Widget" in entries]
        parts = f"/Resources << {resources} >> /Contents {add(stream(content))} /Annots [{' '.join(marks)}]"
        kids.append(add(f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {WIDTH} {HEIGHT}] {parts} >>"))
    objects[0] = f"<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [{' '.join(fields)}] >> >>".encode()
    objects[1] = f"<< /Type /Pages /Count {len(kids)} /Kids [{' '.join(kids)}] >>".encode()

    file, table = bytearray(b"%PDF-1.7\n%\xe2\xe3\n"), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(file)}\n%%EOF\n"
    return bytes(file) + (table + end).encode()


def scan(colour: tuple[int, int, int] = (200, 30, 30), text: str = "") -> Page:
    return Page(text, np.full((8, 6, 3), colour, np.uint8))


def file_url(file: bytes, kind: str = "application/pdf") -> str:
    return f"data:{kind};base64,{base64.b64encode(file).decode()}"


def file_part(file: bytes, name: str = "a.pdf", kind: str = "application/pdf") -> dict[str, Any]:
    return {"type": "file", "file": {"filename": name, "file_data": file_url(file, kind)}}
