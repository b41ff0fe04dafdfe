//! oslo.config's command line. The order of its flags is kept, because each acts at its position.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

/// The flags that say where configuration comes from, for `#[command(flatten)]`.
///
/// They need `Command::infer_long_args(true)`, for unique prefixes, and set it themselves on the
/// command that they are flattened into. No other setting is needed, and all of them may repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    File(PathBuf),
    Folder(PathBuf),
    /// Sets an option of `[DEFAULT]`.
    Flag {
        flag: &'static str,
        option: &'static str,
        value: String,
    },
}

const HEADING: &str = "Configuration";

/// Each entry is a flag, its option, the name of its value, and its help.
const WITH_VALUE: [(&str, &str, &str, &str); 6] = [
    ("log-file", "log_file", "PATH", "Append the log to this file"),
    ("log-dir", "log_dir", "DIR", "Folder of the log file"),
    ("log-config-append", "log_config_append", "PATH", "A Python logging file; means: log to stdout"),
    ("log-date-format", "log_date_format", "FORMAT", "strftime format of the log's dates"),
    ("syslog-log-facility", "syslog_log_facility", "NAME", "Facility for syslog and the journal"),
    ("state_path", "state_path", "DIR", "Folder for the agent's state"),
];

/// Each entry is a flag, its negation, its option, and its help.
const SWITCHES: [(&str, &str, &str, &str); 4] = [
    ("debug", "nodebug", "debug", "Log at DEBUG level"),
    ("use-syslog", "nouse-syslog", "use_syslog", "Log to syslog"),
    ("use-journal", "nouse-journal", "use_journal", "Log to the systemd journal"),
    ("use-json", "nouse-json", "use_json", "Log one JSON object per line"),
];

impl Arguments {
    /// Joins the flags that were given before a subcommand with the `later` ones after it.
    pub fn followed_by(mut self, later: Self) -> Self {
        self.steps.extend(later.steps);
        self
    }
}

fn repeatable(flag: &'static str) -> Arg {
    Arg::new(flag).long(flag).action(ArgAction::Append).help_heading(HEADING)
}

/// clap keeps no position for `SetTrue`, so a switch is a flag with an implied value.
fn switch(flag: &'static str, value: &'static str) -> Arg {
    repeatable(flag).num_args(0).default_missing_value(value)
}

impl clap::Args for Arguments {
    fn augment_args(command: Command) -> Command {
        let path = |flag| repeatable(flag).value_parser(value_parser!(PathBuf));
        let mut command = command
            .infer_long_args(true)
            .arg(
                path("config-file")
                    .value_name("PATH")
                    .value_hint(ValueHint::FilePath)
                    .help("Read this file; may be repeated, and later values win"),
            )
            .arg(
                path("config-dir")
                    .value_name("DIR")
                    .value_hint(ValueHint::DirPath)
                    .help("Read this folder's *.conf files in order of name; may be repeated"),
            );
        for (flag, _, value_name, help) in WITH_VALUE {
            command = command.arg(repeatable(flag).value_name(value_name).help(help));
        }
        for (flag, negation, _, help) in SWITCHES {
            command = command
                .arg(switch(flag, "true").short((flag == "debug").then_some('d')).help(help))
                .arg(switch(negation, "false").hide_short_help(true).help(format!("Undo --{flag}")));
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn positioned<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, flag: &str) -> Vec<(usize, T)> {
    let positions = matches.indices_of(flag).into_iter().flatten();
    positions.zip(matches.get_many::<T>(flag).into_iter().flatten().cloned()).collect()
}

impl clap::FromArgMatches for Arguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut steps = Vec::new();
        steps.extend(positioned(matches, "config-file").into_iter().map(|(at, path)| (at, Step::File(path))));
        steps
            .extend(positioned(matches, "config-dir").into_iter().map(|(at, path)| (at, Step::Folder(path))));
        let valued = WITH_VALUE.into_iter().map(|(flag, option, ..)| (flag, option));
        let switches = SWITCHES.into_iter().flat_map(|(on, off, option, _)| [(on, option), (off, option)]);
        for (flag, option) in valued.chain(switches) {
            for (at, value) in positioned(matches, flag) {
                steps.push((at, Step::Flag { flag, option, value }));
            }
        }
        steps.sort_by_key(|(at, _)| *at);
        Ok(Self { steps: steps.into_iter().map(|(_, step)| step).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.steps.extend(Self::from_arg_matches(matches)?.steps);
        Ok(())
    }
}
