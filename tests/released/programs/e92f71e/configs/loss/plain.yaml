_target_: lab_models.Plain
pair_weight: 0.5
