from handfast.services.runtime.journal import FileJournal

__all__ = ["FileJournal"]
