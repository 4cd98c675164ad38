_target_: sgp.models.losses.CrossEntropy
entity_weight: 4  # of a box's label, against a pair's predicate
no_relation_weight: by_size(0.5, 0.1)  # a refiner takes its baseline's loss
