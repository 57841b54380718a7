//! `mqstore completions`

use std::process::ExitCode;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, out: &mut Output) -> Result<ExitCode> {
    // Gathered first, since the generator panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::definition(), "mqstore", &mut script);
    out.raw(&script)?;
    Ok(ExitCode::SUCCESS)
}
