"""A bounded producer-consumer queue that batches the records of a slow input."""

import threading
from collections.abc import Iterator
from typing import Any

from hf_dann.data.cells import BATCH_CHARACTERS, BATCH_ROWS

Record = Any  # a text, or a dictionary of cells
# Seconds for which a blank line is buffered, to detect whether EOF follows it.
BLANK_LINE_TIMEOUT = 0.05


class BlankRecord(dict[str, str]):
    """The record of a blank line, which is dropped if only blank lines follow it."""


class RecordQueue:
    """Batches of the records that a producer thread has read. The thread reads at most one full batch ahead."""

    def __init__(self, records: Iterator[Record]) -> None:
        self.condition = threading.Condition()
        self.pending: list[Record] = []
        self.character_count = 0
        self.is_finished = False
        self.error: Exception | None = None
        threading.Thread(target=self.produce_records, args=[records], daemon=True).start()

    def has_capacity(self) -> bool:
        """Return whether the queue is below both `BATCH_ROWS` and `BATCH_CHARACTERS`."""
        return len(self.pending) < BATCH_ROWS and self.character_count < BATCH_CHARACTERS

    def has_only_blanks(self) -> bool:
        """Return whether every pending record is a blank line and the queue has capacity for more."""
        return self.has_capacity() and all(isinstance(record, BlankRecord) for record in self.pending)

    def produce_records(self, records: Iterator[Record]) -> None:
        """Enqueue `records` until they are exhausted. This runs in the producer thread."""
        try:
            for record in records:
                cells = record.values() if isinstance(record, dict) else [record]
                with self.condition:
                    self.condition.wait_for(self.has_capacity)
                    self.pending.append(record)
                    self.character_count += sum(len(cell) for cell in cells if isinstance(cell, str))
                    self.condition.notify()
        except Exception as error:  # re-raised in the consumer, after the preceding records
            self.error = error
        with self.condition:
            self.is_finished = True
            self.condition.notify()

    def get_batch(self) -> list[Record]:
        """Block until a record is available and return the pending batch. Return an empty list at EOF."""
        with self.condition:
            self.condition.wait_for(lambda: self.pending or self.is_finished)
            self.condition.wait_for(lambda: self.is_finished or not self.has_only_blanks(), BLANK_LINE_TIMEOUT)
            batch_size = len(self.pending)
            while batch_size and isinstance(self.pending[batch_size - 1], BlankRecord):
                batch_size -= 1
            if not batch_size and (not self.is_finished or self.error):
                batch_size = len(self.pending)
            batch, self.pending, self.character_count = self.pending[:batch_size], self.pending[batch_size:], 0
            self.condition.notify()
        return batch

    def __iter__(self) -> Iterator[list[Record]]:
        yield from iter(self.get_batch, [])
        if self.error is not None:
            raise self.error
