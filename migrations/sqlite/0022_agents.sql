-- Agents that were made over the API. A row outlasts its agent, so that no version's number is used twice.
CREATE TABLE holdfast_agents (
    name          TEXT PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,      -- the UUID that follows from the name
    template      TEXT NOT NULL DEFAULT '',  -- that of the current version
    version       BIGINT NOT NULL DEFAULT 0, -- the current one
    first_version BIGINT NOT NULL DEFAULT 0, -- earlier ones belong to a deleted agent of this name
    last_version  BIGINT NOT NULL DEFAULT 0,
    deleted       BIGINT NOT NULL DEFAULT 1,
    created_at    BIGINT NOT NULL DEFAULT 0,
    updated_at    BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE holdfast_agent_versions (
    name        TEXT NOT NULL REFERENCES holdfast_agents,
    version     BIGINT NOT NULL,
    template    TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    created_by  TEXT NOT NULL,
    description TEXT NOT NULL, -- JSON
    labels      TEXT NOT NULL, -- JSON that an API keeps for its own clients
    definition  TEXT NOT NULL, -- JSON, in which a digest stands for the files of each skill
    PRIMARY KEY (name, version)
);

-- The files of uploaded skills, which all versions and agents share.
CREATE TABLE holdfast_skill_files (
    skill   TEXT NOT NULL, -- a digest of all the skill's paths and contents
    path    TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (skill, path)
);

-- Both are NULL unless the execution's agent is a stored one.
ALTER TABLE holdfast_executions ADD COLUMN agent_version BIGINT;
ALTER TABLE holdfast_executions ADD COLUMN agent_template TEXT;
