name: none
project: sgp
entity: null
group: null
images: false
weights: false
