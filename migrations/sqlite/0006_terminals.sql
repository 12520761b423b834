-- For threads of `holdfast run`. No request over HTTP chooses what these hold.
ALTER TABLE holdfast_threads ADD COLUMN runner TEXT NOT NULL DEFAULT ''; -- the terminal that may run it; '' is any server
ALTER TABLE holdfast_threads ADD COLUMN choices TEXT;    -- what the last terminal's flags chose
ALTER TABLE holdfast_threads ADD COLUMN definition TEXT; -- a digest of the agent that came of them
