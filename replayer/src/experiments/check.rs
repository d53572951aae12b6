//! `check`: one replay on the CPU, with every access looked at.

use crate::controller::attempts::Replay;
use crate::controller::report::Report;
use crate::protocol::event::Checked;
use crate::protocol::job::{Checks, Manner};
use anyhow::{Result, ensure};
use hiptape_formats::ids::Seq;

use super::setup::Until;
use crate::protocol::command::Stop;

impl Replay<'_> {
    /// The report says how the results compare with the recorded ones.
    pub fn check(&mut self, only: Option<Seq>) -> Result<(Checked, Report)> {
        let stops_in = only.map(|seq| Until::new(self.trace, &[Stop::After(seq)])).transpose()?.map(|it| it.process);
        let (mut tally, _) =
            self.steer(&Manner { checks: Some(Checks { only }), stops_in, ..Manner::default() }, &|_| ())?;
        let checked = std::mem::take(&mut tally.checked);
        if let Some(seq) = only {
            ensure!(checked.launches > 0 || !checked.is_whole, "call {seq} runs no kernel");
        }
        Ok((checked, tally.report(&self.options)))
    }
}
