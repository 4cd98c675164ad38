_target_: sgp.models.losses.CrossEntropy
entity_weight: 4
no_relation_weight: 0.1
