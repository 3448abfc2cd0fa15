---
- name: Create accounts
  when: users_plan.declared
  become: "{{ users_plan.become }}"
  block:
    - name: Create the accounts
      gpufleet.stack.accounts:
        site: "{{ users_plan.site }}"
        accounts: "{{ users_plan.accounts }}"
