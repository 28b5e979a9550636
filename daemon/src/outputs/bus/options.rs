//! A run request as `StartJob` carries it: test names, and a dictionary of options.

use std::collections::HashMap;

use gpunode_core::{run::RunRequest, text::shorten};

pub(super) fn encode(request: &RunRequest) -> (Vec<String>, HashMap<&'static str, String>) {
    let options = [
        (
            "duration",
            request.duration.map(|duration| duration.to_string()),
        ),
        (
            "gpus",
            (!request.gpus.is_empty()).then(|| request.gpus.join(",")),
        ),
        ("seed", request.seed.map(|seed| seed.to_string())),
        ("cuda", request.cuda.clone()),
        ("mpicc", request.mpicc.clone()),
        ("mpirun", request.mpirun.clone()),
        (
            "allow-clock-changes",
            request.allow_clock_changes.then(|| true.to_string()),
        ),
    ];
    let tests = request.what.iter().map(ToString::to_string).collect();
    (
        tests,
        options
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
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
        match name.as_str() {
            "duration" => request.duration = Some(value.parse()?),
            "gpus" => request.gpus = value.split(',').map(String::from).collect(),
            "seed" => {
                request.seed = Some(value.parse().map_err(|_| "seed must be a whole number")?)
            }
            "cuda" => request.cuda = Some(value),
            "mpicc" => request.mpicc = Some(value),
            "mpirun" => request.mpirun = Some(value),
            "allow-clock-changes" => {
                request.allow_clock_changes = value
                    .parse()
                    .map_err(|_| "allow-clock-changes must be true or false")?
            }
            _ => return Err(format!("unknown option {:?}", shorten(&name, 60))),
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
