name: none
project: sgp
entity: null
images: false
weights: false
