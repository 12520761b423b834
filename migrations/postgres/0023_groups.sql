-- JSON: the groups that the version's own `access` lists, or null. Its template's groups apply as well.
ALTER TABLE holdfast_agent_versions ADD COLUMN access_groups TEXT NOT NULL DEFAULT 'null';

-- What a token or a service last stated about a user who has made a schedule.
CREATE TABLE holdfast_stated_attributes (
    user_name  TEXT PRIMARY KEY,
    attributes TEXT NOT NULL -- JSON: the groups and the trusted context
);
