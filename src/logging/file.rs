//! The log file: appended to, reopened when another tool moves it, and rotated if asked.

use std::{
    fs::{self, File, Metadata, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use jiff::ZonedDateTime;

use super::settings::{FileSettings, Rotation};

pub(super) struct LogFile {
    settings: FileSettings,
    file: File,
}

impl LogFile {
    pub fn open(settings: &FileSettings) -> io::Result<Self> {
        Ok(Self { file: open(&settings.path)?, settings: settings.clone() })
    }

    pub fn path(&self) -> &Path {
        &self.settings.path
    }

    pub fn write(&mut self, line: &str, now: &ZonedDateTime) -> io::Result<()> {
        // If no new file can be had, the line is better in the old one than lost.
        let renewed = self.renew(line.len() as u64, now);
        self.file.write_all(line.as_bytes()).and(renewed)
    }

    fn renew(&mut self, coming: u64, now: &ZonedDateTime) -> io::Result<()> {
        let ours = self.file.metadata()?;
        let in_place = fs::metadata(self.path())
            .is_ok_and(|there| (there.dev(), there.ino()) == (ours.dev(), ours.ino()));
        if in_place {
            if !self.is_due(&ours, coming, now) {
                return Ok(());
            }
            self.shift()?;
        }
        self.file = open(self.path())?;
        Ok(())
    }

    fn is_due(&self, file: &Metadata, coming: u64, now: &ZonedDateTime) -> bool {
        let due = match self.settings.rotation {
            None => false,
            Some(Rotation::Size(limit)) => file.len() + coming > limit,
            Some(Rotation::Every(interval)) => {
                let length = i64::try_from(interval.as_secs()).unwrap_or(i64::MAX).max(1);
                let period = |second: i64| (second + i64::from(now.offset().seconds())).div_euclid(length);
                period(file.mtime()) < period(now.timestamp().as_second())
            }
        };
        due && file.is_file() && file.len() > 0
    }

    /// Renames the log to `.1`, `.1` to `.2`, and so on, over the oldest that is kept.
    fn shift(&self) -> io::Result<()> {
        let numbered = |number: u32| {
            let mut path = self.path().as_os_str().to_owned();
            path.push(format!(".{number}"));
            PathBuf::from(path)
        };
        let present = (1..self.settings.keep).take_while(|number| numbered(*number).exists()).last();
        for number in (1..=present.unwrap_or(0)).rev() {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
        fs::rename(self.path(), numbered(1))
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o644).open(path)
}
