"""`survey.json`: the result in brief, with the date and zones that a forecast needs."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ripeline.survey.findings import Placement
from ripeline.survey.mapping.field_map import FieldMap
from ripeline.survey.outputs.tables import plain

FORMAT_VERSION = 1


def summary_of(field: FieldMap) -> dict[str, Any]:
    findings = field.findings
    placed = Counter(photo.placement.label for photo in findings.photos)
    return {
        "format_version": FORMAT_VERSION,
        "date": findings.date and findings.date.isoformat(),
        "photos": len(findings.photos),
        "photos_by_placement": dict(placed),
        "skipped": [
            {"photo": name, "reason": why} for name, why in sorted(findings.skipped.items())
        ],
        "fruit": dict(zip(field.classes, field.totals.tolist(), strict=True)),
        "not_placed": int((findings.fruit.placement == Placement.NOT_PLACED).sum()),
        "outside_zones": field.outside_zones,
        "ripeness_order": list(field.stages),
        "ripe_classes": list(field.ripe),
        "ripe_share": plain(np.round(field.ripe_share(field.totals[None]), 4))[0],
        "yaw_repaired": {p.name: p.yaw_repaired_deg for p in findings.photos if p.yaw_repaired_deg},
        "ground_m_per_px": findings.ground_m_per_px and round(findings.ground_m_per_px, 6),
        "covered_m2": round(field.coverage.covered.area, 2),
        "gaps_m2": round(float(shapely.area(field.gaps).sum()), 2),
        "grid_m": field.zones.grid_m,
        "warnings": findings.warnings,
        **findings.figures,
    }


def write_summary(path: Path, field: FieldMap) -> None:
    zones = field.zones
    middles_m = shapely.bounds(zones.shapes).reshape(-1, 2, 2).mean(axis=1)
    columns = {
        "zone": zones.names,
        "kind": zones.kinds,
        "centre": plain(field.findings.frame.to_lonlat(middles_m).round(8)),
        "covered_share": plain(field.covered_share.round(3)),
        "ripe_share": plain(field.ripe_share(field.counts).round(4)),
        "fruit": [dict(zip(field.classes, row, strict=True)) for row in field.counts.tolist()],
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # These describe the run, and the same survey should give the same file.
    kept = {
        key: value for key, value in summary_of(field).items() if key not in ("reused", "seconds")
    }
    path.write_text(json.dumps(kept | {"zones": rows}, indent=1, allow_nan=False))
