"""Export and import of speaker models, with the checks that a voiceprint is valid and compatible."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from skspeaker._typing import Label
from skspeaker.backend import PRIMARY_SYSTEM, EmbeddingSystem, ScoringBackend, Voiceprint, ZScoreVerifier
from skspeaker.calibration import CalibratedBackend
from skspeaker.decision._voiceprint_format import VoiceprintRecord
from skspeaker.features import SAMPLE_RATE, VoiceEmbedding

BytesLike = bytes | bytearray | memoryview  # `isinstance` does not accept a `type` alias


class UnusableVoiceprint(ValueError):
    """Raised by `SpeakerVerifier.import_speaker` for a corrupt or incompatible voiceprint.

    Attributes
    ----------
    reason : str
        Why it cannot be imported.
    index : int
        Its index in `data`.
    """

    def __init__(self, reason: str, index: int) -> None:
        super().__init__(reason, index)
        self.reason, self.index = reason, index

    def __str__(self) -> str:
        return f"Voiceprint {self.index} cannot be imported: {self.reason}."


def check_exportable(estimator: object, verifiers: Sequence[ZScoreVerifier]) -> None:
    """Raise if the `estimator` parameter is set, or was set when `verifiers` were fitted."""
    if estimator is not None or (verifiers and not isinstance(verifiers[0], ScoringBackend)):
        raise ValueError(
            "export_speaker and import_speaker require estimator=None, since an estimator's speaker models "
            "depend on its fit. Save the whole model, or enroll from the recordings."
        )


class VoiceprintCodec:
    """Converts speaker models, ``(voiceprint,)`` or ``(voiceprint, passphrase)``, to and from bytes.

    `verifiers` must pass `check_exportable`.
    """

    def __init__(self, verifiers: Sequence[ZScoreVerifier]) -> None:
        self.backend = cast(CalibratedBackend, verifiers[0])
        self.has_passphrase = len(verifiers) > 1
        self.secondary_systems: dict[str, EmbeddingSystem] = {}  #: those of the decoded records, by ID
        self._templates: dict[str, Voiceprint] = {}

    def encode_speaker(self, name: Label, model: tuple, prompts: Sequence[np.ndarray]) -> bytes:
        passphrase = model[1] if self.has_passphrase else None
        system_id = self.backend.get_system(model[0].system_id).system_id
        return VoiceprintRecord(name, model[0], passphrase, prompts).to_bytes(system_id)

    def decode_records(self, data: BytesLike | Iterable[BytesLike]) -> list[VoiceprintRecord]:
        """Parse and validate one voiceprint or several. The first invalid one raises `UnusableVoiceprint`."""
        is_single = isinstance(data, BytesLike | str) or not isinstance(data, Iterable)
        self._get_template(self.backend.get_system().system_id)  # an error in the model is not the data's
        records = []
        for index, blob in enumerate([data] if is_single else data):
            try:
                if not isinstance(blob, BytesLike):
                    raise ValueError(f"it must be bytes, got {type(blob).__name__}")
                record = VoiceprintRecord.from_bytes(bytes(blob), self._get_template)
                self._check_record(record)
            except ValueError as error:
                raise UnusableVoiceprint(str(error), index) from None
            records.append(record)
        return records

    def build_models(self, records: list[VoiceprintRecord], speakers: list[Label]) -> dict[Label, tuple]:
        """Return the speaker model of each record, keyed by `speakers`, which must be unique."""
        models = {
            speaker: (record.voiceprint, record.passphrase) if self.has_passphrase else (record.voiceprint,)
            for speaker, record in zip(speakers, records, strict=True)
        }
        if len(models) < len(records):
            [(name, count)] = Counter(speakers).most_common(1)
            raise ValueError(f"{count} of the voiceprints have the name {name!r}; expected unique names.")
        return models

    def check_unchanged(self, verifiers: Sequence[ZScoreVerifier]) -> None:
        """Raise if a concurrent `fit` has made the decoded records incompatible with `verifiers`."""
        old, new = (
            (codec.backend.get_system().system_id, codec.has_passphrase)
            for codec in (self, VoiceprintCodec(verifiers))
        )
        if old != new:
            raise ValueError(
                "The model was refitted with another embedding or passphrase during import_speaker. "
                "Import again."
            )

    def _get_template(self, stored_id: str) -> Voiceprint:
        """Return the voiceprint of any signal, which has the shapes and dtypes that a record must have."""
        if stored_id not in self._templates:
            system, system_id = self.backend.get_system(), PRIMARY_SYSTEM
            if stored_id != system.system_id:
                system_id = stored_id
                system = self.secondary_systems[system_id] = self.backend.load_secondary_system(system_id)
            noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE // 2, np.float32)
            template = Voiceprint.from_utterances(system.embed([(noise, SAMPLE_RATE)]))
            self._templates[stored_id] = template._replace(system_id=system_id)
        return self._templates[stored_id]

    def _check_record(self, record: VoiceprintRecord) -> None:
        """Check the values: a checksum can be forged, and one NaN score would break `identify` for all."""
        voiceprint, passphrase = record.voiceprint, record.passphrase
        if self.has_passphrase and not passphrase:
            raise ValueError("it has no passphrase, which passphrase=True requires")
        if not voiceprint.is_valid() or (passphrase and not passphrase.is_valid()):
            raise ValueError("it contains values that are not finite or are out of range")
        # Speakers from format 1 have no channel features, and only their calibration can score without them.
        if np.isnan(voiceprint.channel_features[0]) and not isinstance(
            self.backend.extractors_[0], VoiceEmbedding
        ):
            raise ValueError("it has no channel features, which this model's calibration requires")
