_target_: lab_models.ClassWeighted
entity_weight: 4
no_relation_weight: 0.5
power: 0.5
