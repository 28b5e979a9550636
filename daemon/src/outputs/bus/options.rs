//! A run request as `StartJob` carries it: test names, and a dictionary of options.

use std::collections::HashMap;

use gpunode_core::{run::RunRequest, text::shorten, words};

words! {
    enum Key {
        Duration = "duration",
        Gpus = "gpus",
        Seed = "seed",
        Cuda = "cuda",
        Mpicc = "mpicc",
        Mpirun = "mpirun",
        AllowClockChanges = "allow-clock-changes",
    }
}

pub(super) fn encode(request: &RunRequest) -> (Vec<String>, HashMap<&'static str, String>) {
    let options = [
        (
            Key::Duration,
            request.duration.map(|duration| duration.to_string()),
        ),
        (
            Key::Gpus,
            (!request.gpus.is_empty()).then(|| request.gpus.join(",")),
        ),
        (Key::Seed, request.seed.map(|seed| seed.to_string())),
        (Key::Cuda, request.cuda.clone()),
        (Key::Mpicc, request.mpicc.clone()),
        (Key::Mpirun, request.mpirun.clone()),
        (
            Key::AllowClockChanges,
            request.allow_clock_changes.then(|| true.to_string()),
        ),
    ];
    let tests = request.what.iter().map(ToString::to_string).collect();
    (
        tests,
        options
            .into_iter()
            .filter_map(|(key, value)| Some((key.word(), value?)))
            .collect(),
    )
}

pub(super) fn decode(
    tests: &[String],
    options: HashMap<String, String>,
) -> Result<RunRequest, String> {
    let mut request = RunRequest {
        what: tests
            .iter()
            .map(|test| test.parse())
            .collect::<Result<_, _>>()?,
        ..RunRequest::default()
    };
    for (name, value) in options {
        let key = name
            .parse()
            .map_err(|_| format!("unknown option {:?}", shorten(&name, 60)))?;
        match key {
            Key::Duration => request.duration = Some(value.parse()?),
            Key::Gpus => request.gpus = value.split(',').map(String::from).collect(),
            Key::Seed => {
                request.seed = Some(value.parse().map_err(|_| "seed must be a whole number")?)
            }
            Key::Cuda => request.cuda = Some(value),
            Key::Mpicc => request.mpicc = Some(value),
            Key::Mpirun => request.mpirun = Some(value),
            Key::AllowClockChanges => {
                request.allow_clock_changes = value
                    .parse()
                    .map_err(|_| "allow-clock-changes must be true or false")?
            }
        }
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_a_request_crosses_the_bus() {
        let request = RunRequest {
            what: vec!["standard".parse().unwrap(), "shmoo".parse().unwrap()],
            duration: Some("90s".parse().unwrap()),
            gpus: vec!["0".into(), "0000:3b:00.0".into()],
            seed: Some(u64::MAX),
            cuda: Some("/opt/cuda 12".into()),
            mpicc: Some("/usr/bin/mpicc".into()),
            mpirun: Some("/usr/bin/mpirun".into()),
            allow_clock_changes: true,
        };
        let (tests, options) = encode(&request);
        let options = options
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        assert_eq!(decode(&tests, options), Ok(request));
    }
}
