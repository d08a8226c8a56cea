"""Where records enter: keys are matched, values coded and each unit's rows bounded."""
