//! Interleaves an agent's changes to a staged folder with a person's edits, decisions, rewinds and kills, in a seeded order.
//!
//! The folder must always hold what the person had, or exactly what they approved, merged with their edits. The test works
//! that out from the diff that was offered, with a merge of its own. `HOLDFAST_TEST_TURNS` makes it run longer.

mod folder;
mod offer;

use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use self::folder::{FolderState, agents_command, edit_as_person, first_files, read_folder};
use self::offer::Offer;
use crate::support::*;

on_each_database!(a_staged_folder_holds_what_the_person_had_or_approved);

const DEFAULT_TURNS: usize = 25;

struct Trial {
    site: Site,
    server: Option<Server>,
    folder: PathBuf,
    random: Rng,
    /// What the folder must hold.
    expected: FolderState,
    writes: usize,
    conflicts: usize,
    kills: usize,
}

fn a_staged_folder_holds_what_the_person_had_or_approved(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let turns = std::env::var("HOLDFAST_TEST_TURNS").map_or(DEFAULT_TURNS, |turns| turns.parse().unwrap());
    let mut random = Rng::with_seed(turns as u64);
    let answers = vec![say("Done."); 9];
    let mut script: Vec<_> = (0..turns)
        .map(|turn| {
            let commands = (0..random.usize(1..4)).map(|_| execute(&agents_command(&mut random)));
            json!({"when": format!("<{turn}>"), "replies": Vec::from_iter(commands.chain(answers.clone()))})
        })
        .collect();
    script.push(json!({"replies": answers}));
    site.script(json!(script)).host_workspace().agent(json!({"review": "effects"}));
    let folder = site.path("workspace");
    let expected = first_files(&folder);
    let mut trial =
        Trial { server: Some(site.start()), site, folder, random, expected, writes: 0, conflicts: 0, kills: 0 };
    for turn in 0..turns {
        trial.take_turn(turn);
    }
    let Trial { writes, conflicts, kills, .. } = trial;
    println!("{turns} turns had {writes} writes, {conflicts} conflicts and {kills} kills");
    assert!(writes > 0 && conflicts > 0 && kills > 0);
}

impl Trial {
    fn server(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    fn happens(&mut self, one_in: usize) -> bool {
        self.random.usize(..one_in) == 0
    }

    fn edit_sometimes(&mut self) {
        for _ in 0..self.random.usize(..3) {
            edit_as_person(&self.folder, &mut self.expected, &mut self.random);
        }
    }

    /// The short pause only varies the moment of the kill. Nothing depends on its length.
    fn kill_and_restart(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..60)));
        self.server.take().unwrap().kill();
        self.server = Some(self.site.start());
        self.kills += 1;
    }

    fn take_turn(&mut self, turn: usize) {
        self.edit_sometimes();
        let execution = self.server().begin(format!("<{turn}>"));
        self.edit_sometimes();
        if self.happens(5) {
            self.kill_and_restart();
        }
        let mut execution = self.server().settle(&execution);
        while execution["status"] == "interrupted" {
            assert_eq!(read_folder(&self.folder), self.expected, "before a decision in turn {turn}");
            self.edit_sometimes();
            self.decide(&execution);
            execution = self.server().settle(&execution);
        }
        assert_ne!(execution["status"], "failed", "{execution}");
        assert_eq!(read_folder(&self.folder), self.expected, "after turn {turn}");
        if self.happens(6) {
            let checkpoints = self.checkpoints();
            let target = &checkpoints[self.random.usize(checkpoints.len().saturating_sub(30)..checkpoints.len())];
            self.server().post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": target["id"]})).json();
        }
    }

    fn checkpoints(&self) -> Vec<Value> {
        let mut checkpoints = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self.server().get(&format!("/threads/{THREAD}/checkpoints?limit=1000{cursor}")).json();
            checkpoints.extend_from_slice(list(&page["items"]));
            let Some(next) = page["next"].as_str() else { return checkpoints };
            cursor = format!("&cursor={next}");
        }
    }

    fn decide(&mut self, paused: &Value) {
        let mut offer = Offer::read(self.server(), paused);
        offer.assert_takes_back_no_edit();
        let decision = match self.random.usize(..10) {
            0 => return drop(self.server().cancel(paused)),
            1 => return drop(self.server().resume(paused, &[json!({"type": "reject", "message": "No."})]).json()),
            2 | 3 => json!({"type": "edit", "args": {"paths": offer.keep_some(&mut self.random)}}),
            _ => approve(),
        };
        match offer.merged_with(&self.expected) {
            Some(merged) => {
                self.expected = merged;
                self.writes += 1;
            }
            None => self.conflicts += 1,
        }
        self.server().post(&format!("{}/resume", at(paused)), decisions(paused, &[decision])).json();
        if self.happens(2) {
            self.kill_and_restart();
        }
    }
}
