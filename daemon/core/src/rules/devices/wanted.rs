//! Reads the numbers, owners and modes that the driver states in /proc.

use std::collections::BTreeMap;

use super::{DeviceFile, Role, Wanted, gpu_path};

const CONTROL_MINOR: u32 = 255;
const MODESET_MINOR: u32 = 254;

/// The text of the driver's files; one that does not exist is empty.
#[derive(Debug, Clone, Default)]
pub struct Statement {
    /// /proc/devices.
    pub devices: String,
    pub params: String,
    /// Each file's name and text.
    pub capabilities: Vec<(String, String)>,
    pub switch_permissions: String,
    pub nvlink_permissions: String,
    pub gpu_minors: Vec<u32>,
    pub switches: u32,
    pub modeset_loaded: bool,
}

/// The `Name: value` lines of one of the driver's files.
pub fn fields(text: &str) -> BTreeMap<&str, &str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .map(|(name, value)| (name.trim(), value.trim()))
        .collect()
}

impl Statement {
    pub fn wanted(&self) -> Vec<Wanted> {
        let mut nodes = Vec::new();
        let mut want = |major: Option<u32>, minor, path: String, role, permissions: &str| {
            nodes.extend(major.map(|major| node(path, role, (major, minor), permissions)));
        };
        // Drivers up to 535 use the second name.
        let main = self.major("nvidia").or(self.major("nvidia-frontend"));
        want(
            main,
            CONTROL_MINOR,
            "/dev/nvidiactl".into(),
            Role::Control,
            &self.params,
        );
        for &minor in &self.gpu_minors {
            want(main, minor, gpu_path(minor), Role::Gpu, &self.params);
        }
        if self.modeset_loaded {
            want(
                main,
                MODESET_MINOR,
                "/dev/nvidia-modeset".into(),
                Role::Extra,
                &self.params,
            );
        }
        // The module's options do not apply to these two.
        let uvm = self.major("nvidia-uvm");
        want(uvm, 0, "/dev/nvidia-uvm".into(), Role::UnifiedMemory, "");
        want(uvm, 1, "/dev/nvidia-uvm-tools".into(), Role::Extra, "");
        for (name, capability) in &self.capabilities {
            let role = if name == "access" {
                Role::Instance
            } else {
                Role::Extra
            };
            // These grant privileges, so one that states no mode gets no node.
            let number = |name| number(capability, name);
            if let (Some(minor), Some(_)) = (number("DeviceFileMinor"), number("DeviceFileMode")) {
                let path = format!("/dev/nvidia-caps/nvidia-cap{minor}");
                want(self.major("nvidia-caps"), minor, path, role, capability);
            }
        }
        // The driver registers these majors on machines with no switch too.
        if self.switches > 0 {
            let (major, permissions) = (self.major("nvidia-nvswitch"), &self.switch_permissions);
            want(
                major,
                CONTROL_MINOR,
                "/dev/nvidia-nvswitchctl".into(),
                Role::Switch,
                permissions,
            );
            for minor in 0..self.switches {
                want(
                    major,
                    minor,
                    format!("/dev/nvidia-nvswitch{minor}"),
                    Role::Switch,
                    permissions,
                );
            }
            let nvlink = self.major("nvidia-nvlink");
            want(
                nvlink,
                0,
                "/dev/nvidia-nvlink".into(),
                Role::Switch,
                &self.nvlink_permissions,
            );
        }
        nodes
    }

    fn major(&self, name: &str) -> Option<u32> {
        let character_devices = self
            .devices
            .lines()
            .take_while(|line| !line.trim().is_empty());
        let mut entries = character_devices.filter_map(|line| line.trim().split_once(' '));
        entries.find(|(_, known)| *known == name)?.0.parse().ok()
    }
}

/// Always decimal, modes too.
fn number(text: &str, name: &str) -> Option<u32> {
    fields(text).get(name)?.parse().ok()
}

fn node(path: String, role: Role, (major, minor): (u32, u32), permissions: &str) -> Wanted {
    let number = |name| number(permissions, name);
    Wanted {
        path,
        role,
        file: DeviceFile {
            major,
            minor,
            uid: number("DeviceFileUID").unwrap_or(0),
            gid: number("DeviceFileGID").unwrap_or(0),
            mode: number("DeviceFileMode").unwrap_or(0o666) & 0o777,
        },
        managed: number("ModifyDeviceFiles")
            .or(number("DeviceFileModify"))
            .unwrap_or(1)
            == 1,
    }
}
