//! The clocks of a site's servers and of its database, in the test's hands.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::support::*;

pub const DAY: i64 = 86_400;

/// PostgreSQL finds this function before its own.
const POSTGRES_CLOCK: &str = "DO $do$ BEGIN
    CREATE TABLE clock_offset AS SELECT 0::bigint AS seconds;
    CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
        AS 'SELECT pg_catalog.clock_timestamp() + make_interval(secs => seconds) FROM clock_offset';
    EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database());
END $do$";

pub struct Clock {
    file: File,
    wall: i64,
    steady: i64,
}

impl Clock {
    /// Controls the clocks of the servers that start from now on. Without Linux and a C compiler, reports a skip and
    /// returns `None`.
    pub fn of(site: &mut Site) -> Option<Self> {
        let source = site.write("clock.c", include_str!("clock.c"));
        let library = site.path("clock.so");
        let compiled = Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).status();
        if !cfg!(target_os = "linux") || !compiled.is_ok_and(|status| status.success()) {
            environment::skip("moving the clock needs Linux and a C compiler");
            return None;
        }
        if site.variable("HOLDFAST_DATABASE").is_some() {
            site.sql(POSTGRES_CLOCK);
        }
        let offsets = site.write("clock", [0; 16]);
        site.env("LD_PRELOAD", library).env("TEST_CLOCK", &offsets);
        Some(Self { file: File::options().write(true).open(offsets).unwrap(), wall: 0, steady: 0 })
    }

    /// Sets the time of day, forwards or back.
    pub fn jump(&mut self, site: &Site, seconds: i64) {
        self.wall += seconds;
        self.file.write_all_at([self.wall, self.steady].map(i64::to_ne_bytes).as_flattened(), 0).unwrap();
        if site.variable("HOLDFAST_DATABASE").is_some() {
            site.sql(&format!("UPDATE clock_offset SET seconds = {}", self.wall));
        }
    }

    /// Lets time pass for the servers' timers alone.
    pub fn hasten(&mut self, seconds: i64) {
        self.steady += seconds;
        self.file.write_all_at(&self.steady.to_ne_bytes(), 8).unwrap();
    }
}
