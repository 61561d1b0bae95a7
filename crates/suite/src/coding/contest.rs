//! A task whose program is run on hidden inputs.

use anyhow::{Result, bail, ensure};
use bstr::{BString, ByteSlice};
use ceteris_base::Files;
use ceteris_base::files::{Item, Kind};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Contest {
    pub build: Option<String>,
    pub run: String,
    /// CPU time for one case.
    pub time_s: f64,
    pub memory_bytes: u64,
    pub tolerance: Option<f64>,
    /// Its command and its folder.
    pub checker: Option<(String, Files)>,
    pub cases: Files,
}

pub struct Case {
    pub name: BString,
    pub input: (BString, Item),
    pub expected: (BString, Item),
}

impl Contest {
    pub fn list_cases(&self) -> Result<Vec<Case>> {
        let mut pairs = std::collections::BTreeMap::<BString, [Option<(BString, Item)>; 2]>::new();
        for (path, item) in self.cases.list()? {
            let (name, ending) = path.rsplit_once_str(".").unwrap_or_default();
            let side = match ending.to_ascii_lowercase().as_slice() {
                _ if path.rsplit_str("/").next().is_some_and(|file| file.starts_with(b".")) => {
                    continue;
                }
                b"in" => 0,
                b"out" | b"ans" => 1,
                b"md" | b"desc" => continue,
                _ => bail!("cases/{path} is not a case; name the files NAME.in and NAME.out"),
            };
            ensure!(item.kind != Kind::Link, "cases/{path} is a link; put the file there");
            let twin = pairs.entry(name.into()).or_default()[side].replace((path.clone(), item));
            ensure!(twin.is_none(), "cases/{path} repeats another file of its case; remove one");
        }
        ensure!(!pairs.is_empty(), "cases/ has no case; add NAME.in and NAME.out");
        let case = |(name, [input, expected]): (BString, [Option<_>; 2])| match input.zip(expected)
        {
            Some((input, expected)) => Ok(Case { name, input, expected }),
            None => bail!("the case {name} needs both {name}.in and {name}.out in cases/"),
        };
        pairs.into_iter().map(case).collect()
    }
}
