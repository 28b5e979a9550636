use super::*;
use crate::time::Period;

fn request_after(node: &Node, seconds: u64, occasion: Occasion) -> SurveyRequest {
    let uptime = node.now.uptime + Duration::from_secs(seconds);
    node.engine.request(
        occasion,
        &node.config.monitor,
        Moment { uptime, ..node.now },
    )
}

#[test]
fn cuda_is_probed_hourly_and_before_a_job() {
    let mut node = Node::healthy();
    node.poll_after(30);
    let spared = |seconds, occasion| request_after(&node, seconds, occasion).cuda_passed_with;
    assert_eq!(spared(3599, Occasion::Poll), Some(7));
    assert_eq!(spared(3600, Occasion::Poll), None);
    assert_eq!(spared(1, Occasion::Thorough), None);
}

#[test]
fn cuda_is_probed_again_while_it_shows_anything_wrong() {
    let watchdog = CudaDevice {
        ordinal: 0,
        kernel_timeout: true,
    };
    for answer in [
        Err(CudaFailure::NoLibrary),
        Ok(BTreeMap::new()),
        Ok([(PCI, watchdog)].into()),
    ] {
        let mut node = Node::healthy();
        node.poll_after(30);
        node.survey.cuda = Some(CudaProbe {
            fingerprint: 7,
            answer,
        });
        node.poll_after(30);
        assert_eq!(
            request_after(&node, 30, Occasion::Poll).cuda_passed_with,
            None
        );
    }
}

#[test]
fn the_inforom_is_read_daily_and_its_result_repeated() {
    let mut node = Node::healthy();
    assert!(!request_after(&node, 0, Occasion::Brief).inforom);
    node.gpu().inforom_valid = Some(Reading::Value(false));
    node.poll_after(30);
    assert!(!request_after(&node, 86_399, Occasion::Poll).inforom);
    assert!(request_after(&node, 86_400, Occasion::Poll).inforom);
    node.gpu().inforom_valid = None;
    assert_eq!(node.outcomes("inforom"), [Outcome::Warn]);
}

#[test]
fn polls_are_rare_without_persistence_mode() {
    let mut node = Node::healthy();
    node.gpu().persistence_mode = Reading::Value(false);
    assert_eq!(node.poll_after(30).next_poll, Duration::from_secs(600));
}

#[test]
fn a_site_check_keeps_its_interval_until_its_command_changes() {
    let mut node = Node::healthy();
    let check = SiteCheck {
        command: "df".into(),
        interval: Some(Period::minutes(5)),
        ..SiteCheck::default()
    };
    node.config.monitor.site_checks = [("disk".into(), check)].into();
    node.survey.site_checks = [("disk".into(), Ok((2, "full".into())))].into();
    node.poll_after(30);
    node.survey.site_checks.clear();
    assert_eq!(node.outcomes("site-disk"), [Outcome::Fail]);
    let due = |node: &Node, seconds| {
        request_after(node, seconds, Occasion::Poll)
            .site_checks
            .len()
    };
    assert_eq!((due(&node, 269), due(&node, 270)), (0, 1));
    assert_eq!(
        request_after(&node, 0, Occasion::Thorough).site_checks,
        ["disk"]
    );
    node.config
        .monitor
        .site_checks
        .get_mut("disk")
        .unwrap()
        .command = "du".into();
    assert_eq!(due(&node, 0), 1);
}
