"""Memory for whole blocks, reused after eviction.

Touching fresh memory costs more than receiving into it, and a heap that many threads fill and
free keeps far more than is in use. Every call needs the global lock.
"""

from __future__ import annotations

import contextlib
import errno
import mmap
import weakref

from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._cache.blocks import Block

# The heap serves smaller blocks well.
_SMALLEST_BLOCK = 64 * KiB
# A multiple of the size of a huge page.
_SLAB_BYTES = 8 * MiB
# Free memory beyond this goes back to the system.
SPARE_BYTES = 4 * MiB

Slot = tuple[mmap.mmap, int]


class Pool:
    def __init__(self, block_size: int, max_bytes: int) -> None:
        self._size = block_size
        self._slots_per_slab = max(1, min(_SLAB_BYTES, max_bytes) // max(1, block_size))
        self.is_enabled = (
            block_size >= _SMALLEST_BLOCK
            and block_size % mmap.PAGESIZE == 0
            and hasattr(mmap, "MADV_DONTNEED")
        )
        self._lent: dict[weakref.ref[Block], Slot] = {}
        # Appended to by the interpreter as blocks die. No Python code runs then, so an exception
        # from a signal handler cannot be lost in a finaliser.
        self._returned: list[weakref.ref[Block]] = []
        self._untouched: list[Slot] = []

    @property
    def has_spare(self) -> bool:
        return bool(self._returned)

    def lend(self, block: Block) -> None:
        """Give a whole block memory, which comes back when nothing refers to the block."""
        try:
            slot = self._take_returned() or self._take_untouched()
        except OSError as error:
            if error.errno == errno.ENOMEM:  # under `ulimit -v`, the heap may still have room
                return
            raise
        self._lent[weakref.ref(block, self._returned.append)] = slot
        block.memory, block.shift = slot[0], slot[1] - block.start

    def _take_returned(self) -> Slot | None:
        return self._lent.pop(self._returned.pop(), None) if self._returned else None

    def _take_untouched(self) -> Slot:
        if not self._untouched:
            # Private, so that a forked child and its parent do not write to each other's blocks.
            slab = mmap.mmap(-1, self._slots_per_slab * self._size, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):  # the kernel may lack huge pages
                slab.madvise(mmap.MADV_HUGEPAGE)
            self._untouched += [(slab, at) for at in range(0, len(slab), self._size)][::-1]
        return self._untouched.pop()

    def trim(self, spare: int = SPARE_BYTES) -> None:
        while len(self._returned) * self._size > spare:
            if (slot := self._take_returned()) is not None:
                with contextlib.suppress(AttributeError, OSError):  # or the kernel refills the hole
                    slot[0].madvise(mmap.MADV_NOHUGEPAGE)
                slot[0].madvise(mmap.MADV_DONTNEED, slot[1], self._size)
                self._untouched.append(slot)
