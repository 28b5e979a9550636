//! The thread that follows the kernel log.

use std::{
    sync::mpsc::{self, Sender},
    thread,
};

use gpunode_core::{kernel_log::Settings, node::Event};

use crate::{
    Context, Stop,
    inbox::{self, Message},
    observe::kernel_log,
};

pub(super) struct LogFollower {
    stop: Stop,
    settings: Sender<Settings>,
}

impl LogFollower {
    pub(super) fn start(context: Context, cursor: Option<u64>, sender: Sender<Message>) -> Self {
        let (stop, (settings, changes)) = (Stop::default(), mpsc::channel());
        let follower = Self {
            stop: stop.clone(),
            settings,
        };
        follower.configure(&context.config.kernel_log);
        thread::spawn(move || {
            kernel_log::follow(&*context.platform, cursor, changes, &stop, |batch| {
                // One batch at a time, so that a flood cannot fill the queue ahead of a command.
                inbox::send_and_wait(&sender, Event::KernelLog(batch));
            });
            sender.send(Message::KernelLogClosed).ok()
        });
        follower
    }

    pub(super) fn configure(&self, settings: &Settings) {
        // Nobody listens once the daemon is stopping.
        let _ = self.settings.send(settings.clone());
    }

    pub(super) fn stop(&self) {
        self.stop.request();
    }
}
