"""A document's coverage, for the front doors."""

from orchestrator.triage.documents import coverage_now as coverage_now
from orchestrator.triage.documents import gap_count as gap_count
from orchestrator.triage.documents import gap_notes as gap_notes
