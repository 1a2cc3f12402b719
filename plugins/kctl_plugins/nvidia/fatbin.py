"""Finds the PTX that a loaded kernel was compiled from: in a fat binary, in a cubin, or in Triton's cache."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from kctl_core.errors import UnsupportedError, missing_extra
from kctl_core.ptx import definitions

_FAT_MAGIC, _ELF_MAGIC = struct.pack("<I", 0xBA55ED50), b"\x7fELF"
_HEADER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_MOST_SPECIFIC_FIRST = ("a", "f", "")
_MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class _Entry:
    kind: int
    arch: int
    flags: int
    stored: memoryview
    size: int
    """Once it is decompressed."""

    @property
    def suffix(self) -> str:
        return next((suffix for flag, suffix in _SUFFIXES.items() if self.flags & flag), "")

    def contents(self) -> bytes:
        if not self.flags & (_LZ4 | _ZSTD):
            return bytes(self.stored)
        try:
            import cramjam
        except ImportError:
            raise missing_extra("cramjam, which reads compressed device code,", "nvidia") from None
        with suppress(cramjam.DecompressionError):
            if self.size <= _MOST_BYTES and self.flags & _ZSTD:
                return bytes(cramjam.zstd.decompress(bytes(self.stored), output_len=self.size))
            if self.size <= _MOST_BYTES:
                return bytes(cramjam.lz4.decompress_block(bytes(self.stored), output_len=self.size))
        return b""


def _entries(image: memoryview) -> Iterator[_Entry]:
    with suppress(struct.error):
        _, at, length = _HEADER.unpack_from(image)
        end = at + length
        while at < end:
            kind, header, padded, compressed, arch, flags, size = _ENTRY.unpack_from(image, at)
            start = at + max(header, _ENTRY.size)
            yield _Entry(kind, arch, flags, image[start : start + (compressed or padded)], size)
            at = start + padded


def _text(raw: bytes) -> str:
    return raw.rstrip(b"\0").replace(b"\0", b"\n").decode(errors="replace")


def _kept_for_debugging(cubin: bytes) -> str:
    """With -lineinfo or -G, ptxas keeps the PTX in the cubin, without its comments and source lines."""
    if b".nv_debug_ptx_txt" in cubin:
        with suppress(ELFError):
            if section := ELFFile(io.BytesIO(cubin)).get_section_by_name(".nv_debug_ptx_txt"):
                return _text(section.data())
    return ""


class _Module:
    """One file's worth of PTX, which may hold hundreds of kernels."""

    def __init__(self, ptx: str) -> None:
        self._ptx = ptx
        self.kernels = {name: each for name, each in definitions(ptx).items() if each.is_kernel}

    def with_only(self, symbol: str) -> str:
        """The other kernels become empty lines, so that lines keep their numbers."""
        pieces, at = [], 0
        for name, (_, start, _, end) in self.kernels.items():
            if name != symbol:
                pieces += [self._ptx[at:start], "\n" * self._ptx.count("\n", start, end)]
                at = end
        return "".join([*pieces, self._ptx[at:]])


class LoadedCode:
    """What a program handed to the driver. Only PTX for the architecture that ran will do: code for another
    takes other branches of `__CUDA_ARCH__`, and may be an empty stub."""

    def __init__(
        self, images: Sequence[memoryview], ptx_arch: int, binary_arch: int, triton_cache: Path
    ) -> None:
        self._images, self._triton_cache = images, triton_cache
        self._ptx_arch, self._binary_arch = ptx_arch, binary_arch
        self._entries = [each for image in images if image[:4] == _FAT_MAGIC for each in _entries(image)]
        self._cubins = [each for each in self._entries if (each.kind, each.arch) == (_CUBIN, binary_arch)]

    @cached_property
    def _suffix(self) -> str:
        """The driver takes the most specific code. With no cubin, it compiles PTX."""
        rivals = self._cubins or [e for e in self._entries if (e.kind, e.arch) == (_PTX, self._binary_arch)]
        return min((each.suffix for each in rivals), key=_MOST_SPECIFIC_FIRST.index, default="")

    @cached_property
    def _modules(self) -> list[_Module]:
        wanted = _PTX, self._ptx_arch, self._suffix
        texts = [_text(e.contents()) for e in self._entries if (e.kind, e.arch, e.suffix) == wanted]
        texts = texts or [_kept_for_debugging(e.contents()) for e in self._cubins if e.suffix == self._suffix]
        for image in (bytes(image) for image in self._images if image[:4] != _FAT_MAGIC):
            texts.append(_kept_for_debugging(image) if image[:4] == _ELF_MAGIC else _text(image))
        return [_Module(text) for text in texts]

    def _from_triton(self, symbol: str) -> str | None:
        cubins = [image for image in self._images if image[:4] == _ELF_MAGIC]
        for path in self._triton_cache.glob(f"*/{symbol[:150]}.cubin") if cubins else ():
            with suppress(OSError):
                if path.read_bytes()[: len(cubins[0])] == cubins[0]:
                    return _text(path.with_suffix(".ptx").read_bytes())
        return None

    def ptx_of(self, symbol: str) -> str:
        """Raises UnsupportedError, with what would help."""
        if ptx := self._from_triton(symbol):
            return ptx
        if module := next((each for each in self._modules if symbol in each.kernels), None):
            ptx = module.with_only(symbol)
            # The verifier knows Triton's code, and what its threads may share, by a comment that ptxas drops.
            if "global_smem[]" in ptx and ".reqntid" in ptx and "//" not in ptx:
                raise UnsupportedError("its PTX is not in Triton's cache")
            return ptx
        if not self._images:
            raise UnsupportedError("the program was not seen to load its code")
        arch = f"compute_{self._ptx_arch}{self._suffix}"
        raise UnsupportedError(f"it has no PTX for {arch} (build it with -gencode arch={arch},code={arch})")
