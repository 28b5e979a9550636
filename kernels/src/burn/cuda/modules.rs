//! Has the driver compile each program once, in the background where it can.

#![allow(unsafe_code)]

use std::{
    collections::HashMap,
    ffi::{CStr, CString},
    num::NonZero,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    thread::{self, JoinHandle},
};

use cudarc::driver::{result, sys};
use gpunode_core::burn::Halt;

use super::context::Context;
use crate::{
    burn::{
        chains::{self, Family},
        device::{Engine, Facts, Program, Result},
    },
    driver,
};

const MOST_THREADS: usize = 8;

macro_rules! ptx {
    ($name:literal) => {
        include_str!(concat!("../../../ptx/burn/", $name, ".ptx")).into()
    };
}

/// A program's PTX, and its kernels.
fn source(program: Program, facts: &Facts) -> Option<(String, &'static [&'static CStr])> {
    Some(match program {
        Program::Memory => (ptx!("memory"), &[c"memory_pass"]),
        Program::Product => (
            ptx!("product"),
            &[c"spread", c"weigh", c"check_exact", c"check_rotated"],
        ),
        Program::Spin => (ptx!("spin"), &[c"spin"]),
        Program::Addends => (ptx!("addends"), &[c"addends"]),
        Program::Load(engine) => {
            let ptx = match engine {
                Engine::Hopper => ptx!("load_hopper"),
                Engine::Ampere => ptx!("load_ampere"),
                Engine::Turing => ptx!("load_turing"),
                Engine::Volta => ptx!("load_volta"),
                Engine::Scalar => ptx!("load_scalar"),
            };
            (ptx, &[c"multiply_and_hash"])
        }
        Program::Chains(family) => (chains::module(Family::named(family)?, facts), &[c"chains"]),
    })
}

/// It stays loaded for the life of the context.
#[derive(Clone)]
pub(super) struct Module {
    pub handle: sys::CUmodule,
    functions: HashMap<&'static CStr, sys::CUfunction>,
}

// SAFETY: these are the driver's handles, which any thread may use.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn function(&self, name: &CStr) -> sys::CUfunction {
        self.functions[name]
    }
}

pub(super) struct Modules {
    shared: Arc<Shared>,
    loaders: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    context: Context,
    modules: Mutex<HashMap<Program, Arc<OnceLock<Result<Module>>>>>,
    /// What the loaders have still to do, last first.
    queue: Mutex<Vec<Program>>,
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Modules {
    pub(super) fn new(context: Context) -> Self {
        let shared = Arc::new(Shared {
            context,
            modules: Mutex::default(),
            queue: Mutex::default(),
        });
        let loaders = Mutex::default();
        Self { shared, loaders }
    }

    /// Waits for a loader that has begun on `program`, or else loads it.
    pub(super) fn get(&self, program: Program) -> Result<Module> {
        self.shared.get(program)
    }

    /// Loads `programs` in other threads.
    pub(super) fn prepare(&self, programs: Vec<Program>) {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = cores.min(MOST_THREADS).min(programs.len());
        *locked(&self.shared.queue) = Vec::from_iter(programs.into_iter().rev());
        for _ in 0..threads {
            let shared = Arc::clone(&self.shared);
            locked(&self.loaders).push(thread::spawn(move || {
                let next = || locked(&shared.queue).pop();
                // A failure is kept for the test that needs the program.
                std::iter::from_fn(next).for_each(|program| drop(shared.get(program)));
            }));
        }
    }
}

impl Drop for Modules {
    /// The driver's compiler must not be at work when the process exits.
    fn drop(&mut self) {
        locked(&self.shared.queue).clear();
        for loader in locked(&self.loaders).drain(..) {
            let _ = loader.join();
        }
    }
}

impl Shared {
    fn get(&self, program: Program) -> Result<Module> {
        let load_once = || {
            let cell = Arc::clone(locked(&self.modules).entry(program).or_default());
            cell.get_or_init(|| self.load(program)).clone()
        };
        match load_once() {
            // A test may have held all the memory at the time.
            Err(halt) if halt.may_mean_busy() => {
                locked(&self.modules).remove(&program);
                load_once()
            }
            loaded => loaded,
        }
    }

    fn load(&self, program: Program) -> Result<Module> {
        let unknown = || Halt::Broken(format!("there is no {program:?}"));
        let (ptx, kernels) = source(program, &self.context.facts).ok_or_else(unknown)?;
        let ptx = CString::new(ptx).map_err(|_| unknown())?;
        driver::compile_ahead(&self.context.driver, &ptx);
        let load = || {
            // SAFETY: the PTX ends in a NUL, and the module is never unloaded.
            unsafe {
                let handle = result::module::load_data(ptx.as_ptr().cast())?;
                let find = |&name: &&'static CStr| {
                    Ok((name, result::module::get_function(handle, name.into())?))
                };
                let functions = kernels
                    .iter()
                    .map(find)
                    .collect::<std::result::Result<_, _>>()?;
                Ok(Module { handle, functions })
            }
        };
        self.context.call(load)
    }
}
