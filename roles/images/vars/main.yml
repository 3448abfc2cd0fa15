---
images_plan: "{{ lookup('gpufleet.stack.plan', 'images') }}"
images_removals: "{{ lookup('gpufleet.stack.generations', 'removals:images') }}"
