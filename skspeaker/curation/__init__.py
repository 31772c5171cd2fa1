"""Speaker clustering and label audits of a collection of recordings."""

from skspeaker.curation._audit import Problem, audit
from skspeaker.curation._clustering import SpeakerClustering

__all__ = ["Problem", "SpeakerClustering", "audit"]
