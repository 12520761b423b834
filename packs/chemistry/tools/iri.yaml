# chemistry/iri.py has the request behind each. Descriptions are terse and there is one tag, since search_tools counts
# every word that matches, and 43 tools would crowd out the rest.

- name: alcf_facility_get
  description: Describe the ALCF facility.
  tags: [iri]
  parameters: &nothing {type: object, properties: {}, additionalProperties: false}
  command: [python3, -I, run.py, "iri:facility_get"]
  requires: &public {executables: [python3], optional_env: [ALCF_IRI_URL]}
  network: &alcf [api.alcf.anl.gov, $ALCF_IRI_URL]
  timeout: 480

- name: alcf_facility_list_sites
  description: ALCF's sites.
  tags: [iri]
  parameters:
    type: object
    properties:
      limit: &limit {type: integer, minimum: 1, maximum: 100, default: 20, description: Items in the page.}
      offset: &offset {type: integer, minimum: 0, default: 0, description: Items to skip.}
    additionalProperties: false
  command: [python3, -I, run.py, "iri:facility_list_sites"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_facility_get_site
  description: One ALCF site.
  tags: [iri]
  parameters:
    type: object
    properties:
      site_id: &id {type: string, pattern: "^[^/]{1,200}$", description: As a listing gives it.}
    required: [site_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:facility_get_site"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_status_list_resources
  description: "ALCF's supercomputers, storage, services: which are up."
  tags: [iri]
  parameters:
    type: object
    properties:
      resource_type: {enum: [compute, storage, service, system, network, website, unknown], type: string}
      current_status: {enum: [up, down, degraded, unknown], type: string}
      group: {type: string, minLength: 1, maxLength: 200, description: Such as computes.}
      limit: *limit
      offset: *offset
    additionalProperties: false
  command: [python3, -I, run.py, "iri:status_list_resources"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_status_get_resource
  description: Whether one ALCF resource is up.
  tags: [iri]
  parameters:
    type: object
    properties:
      name: &machine {type: string, minLength: 1, maxLength: 200, description: "Such as polaris or crux, or a UUID."}
    required: [name]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:status_get_resource"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_status_list_incidents
  description: ALCF outages, planned or not.
  tags: [iri]
  parameters:
    type: object
    properties:
      limit: *limit
      offset: *offset
    additionalProperties: false
  command: [python3, -I, run.py, "iri:status_list_incidents"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_status_get_incident
  description: One ALCF outage.
  tags: [iri]
  parameters:
    type: object
    properties:
      incident_id: *id
    required: [incident_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:status_get_incident"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_status_list_events
  description: When ALCF's resources went up or down.
  tags: [iri]
  parameters:
    type: object
    properties:
      limit: *limit
      offset: *offset
    additionalProperties: false
  command: [python3, -I, run.py, "iri:status_list_events"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_status_get_event
  description: One ALCF status event.
  tags: [iri]
  parameters:
    type: object
    properties:
      event_id: *id
    required: [event_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:status_get_event"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_account_list_capabilities
  description: What ALCF can allocate.
  tags: [iri]
  parameters:
    type: object
    properties:
      limit: *limit
      offset: *offset
    additionalProperties: false
  command: [python3, -I, run.py, "iri:account_list_capabilities"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_account_get_capability
  description: One ALCF capability.
  tags: [iri]
  parameters:
    type: object
    properties:
      capability_id: *id
    required: [capability_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:account_get_capability"]
  requires: *public
  network: *alcf
  timeout: 480

- name: alcf_account_list_projects
  description: The user's ALCF projects.
  tags: [iri]
  parameters: *nothing
  command: [python3, -I, run.py, "iri:account_list_projects"]
  requires: &read
    executables: [python3]
    env: [ALCF_API_TOKEN]
    optional_env: [ALCF_IRI_URL]
    remedy: Start the server with ALCF_API_TOKEN set to a token for the ALCF IRI API.
  network: *alcf
  timeout: 480

- name: alcf_account_get_project
  description: One ALCF project.
  tags: [iri]
  parameters:
    type: object
    properties:
      project_id: *id
    required: [project_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:account_get_project"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_account_list_allocations
  description: "An ALCF project's allocations: hours granted, hours used."
  tags: [iri]
  parameters:
    type: object
    properties:
      project_id: *id
    required: [project_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:account_list_allocations"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_account_get_allocation
  description: One ALCF project allocation.
  tags: [iri]
  parameters:
    type: object
    properties:
      project_id: *id
      allocation_id: *id
    required: [project_id, allocation_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:account_get_allocation"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_account_list_user_allocations
  description: Each user's share within one ALCF allocation.
  tags: [iri]
  parameters:
    type: object
    properties:
      project_id: *id
      allocation_id: *id
    required: [project_id, allocation_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:account_list_user_allocations"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_compute_get_job_status
  description: One ALCF PBS job's state, plus its exit code.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *machine
      job_id: *id
      historical: {type: boolean, default: true, description: Look among finished jobs too.}
    required: [machine, job_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:compute_get_job_status"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_compute_list_jobs
  description: PBS jobs on one ALCF machine.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *machine
      historical: {type: boolean, default: false, description: Include finished jobs.}
      limit: *limit
      offset: *offset
    required: [machine]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:compute_list_jobs"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_compute_submit_job
  description: Submit one PBS job at ALCF. Each call submits another.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *machine
      jobspec: &jobspec
        type: object
        description: >-
          executable, arguments[], name, directory, stdout_path, stderr_path, resources{node_count} and
          attributes{duration (seconds), queue_name, account, custom_attributes{filesystems: "home:eagle"}}.
    required: [machine, jobspec]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:compute_submit_job"]
  requires: &write
    executables: [python3]
    env: [ALCF_API_TOKEN, ALCF_IRI_ALLOW_UNSAFE]
    optional_env: [ALCF_IRI_URL]
    remedy: Start the server with ALCF_API_TOKEN set to a token for the ALCF IRI API, and ALCF_IRI_ALLOW_UNSAFE=1.
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_compute_update_job
  description: Change one queued ALCF PBS job.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *machine
      job_id: *id
      jobspec: *jobspec
    required: [machine, job_id, jobspec]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:compute_update_job"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_compute_cancel_job
  description: Cancel one ALCF PBS job.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *machine
      job_id: *id
    required: [machine, job_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:compute_cancel_job"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_ls
  description: List one remote ALCF directory.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: &storage {type: string, minLength: 1, maxLength: 200, description: "The storage: eagle, home or a UUID."}
      path: &path {type: string, pattern: "^/", maxLength: 4096, description: An absolute path at ALCF.}
      show_hidden: {type: boolean, default: false, description: Include names that begin with a dot.}
      recursive: {type: boolean, default: false, description: Include all that is below.}
      dereference: {type: boolean, default: false, description: Follow links.}
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_ls"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_stat
  description: One remote ALCF path's size, mode, times.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_stat"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_cat
  description: Remote ALCF text, at most 1 MiB.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_cat"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_view
  description: Remote ALCF text, by byte range.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
      size: {type: integer, minimum: 1, maximum: 5242880, default: 16000, description: Bytes to read.}
      offset: {type: integer, minimum: 0, default: 0, description: Bytes to skip.}
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_view"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_head
  description: "Remote ALCF text: its first lines."
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
      lines: &lines {type: integer, minimum: 1, maximum: 10000, default: 50, description: How many lines.}
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_head"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_tail
  description: "Remote ALCF text: its last lines."
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
      lines: *lines
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_tail"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_checksum
  description: One remote ALCF path's SHA-256.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_checksum"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_download
  description: Bring one remote ALCF path here, at most 5 MiB.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_download"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_filesystem_mkdir
  description: Make one remote ALCF directory.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
      parent: {type: boolean, default: false, description: Make its parents too.}
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_mkdir"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_rm
  description: Delete one remote ALCF path.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_rm"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_chmod
  description: Set one remote ALCF path's permissions.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
      mode: {type: string, pattern: "^[0-7]{3,4}$", description: "Octal, such as 750."}
    required: [machine, path, mode]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_chmod"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_chown
  description: Set one remote ALCF path's owner, group or both.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      path: *path
      owner: {type: string, minLength: 1, maxLength: 200, description: A user name.}
      group: {type: string, minLength: 1, maxLength: 200, description: A group name.}
    required: [machine, path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_chown"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_mv
  description: Move or rename one remote ALCF path.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      src: *path
      dst: *path
    required: [machine, src, dst]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_mv"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_cp
  description: Copy one remote ALCF path.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      src: *path
      dst: *path
    required: [machine, src, dst]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_cp"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_symlink
  description: Make one remote ALCF symbolic link.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      target: *path
      link_path: *path
    required: [machine, target, link_path]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_symlink"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_compress
  description: Pack one remote ALCF path as .tar, .tar.gz, .tar.bz2 or .tar.xz.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      paths: {type: array, items: *path, minItems: 1, maxItems: 1, description: The API takes one path.}
      archive: *path
    required: [machine, paths, archive]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_compress"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_filesystem_extract
  description: Unpack one remote ALCF .tar, .tar.gz, .tar.bz2 or .tar.xz.
  tags: [iri]
  parameters:
    type: object
    properties:
      machine: *storage
      archive: *path
      dest: *path
    required: [machine, archive, dest]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:filesystem_extract"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_task_list
  description: The user's ALCF storage tasks.
  tags: [iri]
  parameters: *nothing
  command: [python3, -I, run.py, "iri:task_list"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_task_get
  description: One ALCF storage task's outcome.
  tags: [iri]
  parameters:
    type: object
    properties:
      task_id: *id
    required: [task_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:task_get"]
  requires: *read
  network: *alcf
  timeout: 480

- name: alcf_task_cancel
  description: Cancel one ALCF storage task.
  tags: [iri]
  parameters:
    type: object
    properties:
      task_id: *id
    required: [task_id]
    additionalProperties: false
  command: [python3, -I, run.py, "iri:task_cancel"]
  requires: *write
  network: *alcf
  approval: true
  timeout: 480

- name: alcf_auth_start_reauth
  description: Begin signing in at ALCF again, once its token has expired. Gives the user's link.
  tags: [iri]
  parameters: *nothing
  command: [python3, -I, run.py, "globus:start_reauth"]
  requires: &auth
    python: [cryptography]
    env: [ALCF_API_TOKEN]
    optional_env: [GLOBUS_AUTH_URL]
    remedy: Start the server with ALCF_API_TOKEN set to a token for the ALCF IRI API.
  network: false

- name: alcf_auth_complete_reauth
  description: Finish signing in at ALCF, given the code that Globus showed the user.
  tags: [iri]
  parameters:
    type: object
    properties:
      auth_code: {type: string, minLength: 1, maxLength: 200, description: As the user pasted it.}
    required: [auth_code]
    additionalProperties: false
  command: [python3, -I, run.py, "globus:complete_reauth"]
  requires: *auth
  network: [auth.globus.org, $GLOBUS_AUTH_URL]
