//! Branches, waits and barriers.

use super::{Action, action};
use crate::error::{Fault, Outcome};
use crate::syntax::{Syntax, unknown};
use crate::value::Tracked;
use crate::wave::{Queue, SCC, State, VCC, Wave};

pub fn decode(syntax: &mut Syntax) -> Outcome<Option<Action>> {
    Ok(Some(match syntax.opcode {
        "s_branch" => branch(syntax, |_| Ok(true))?,
        "s_cbranch_scc0" => branch(syntax, |wave| Ok(!scc(wave)?))?,
        "s_cbranch_scc1" => branch(syntax, scc)?,
        "s_cbranch_vccz" => branch(syntax, |wave| Ok(!any_vcc(wave)?))?,
        "s_cbranch_vccnz" => branch(syntax, any_vcc)?,
        "s_cbranch_execz" => branch(syntax, |wave| Ok(wave.exec() == 0))?,
        "s_cbranch_execnz" => branch(syntax, |wave| Ok(wave.exec() != 0))?,
        "s_getpc_b64" => get_pc(syntax.scalar(2)?),
        "s_setpc_b64" => set_pc(syntax.scalar(2)?),
        "s_waitcnt" => wait(syntax)?,
        "s_barrier" => enter(State::AtBarrier),
        "s_endpgm" => enter(State::Ended),
        "s_trap" => {
            syntax.word()?;
            action(|_, _| Err(Fault::Illegal("traps")))
        }
        // These affect only time.
        "s_nop" | "s_sleep" | "s_setprio" => {
            syntax.word()?;
            action(|_, _| Ok(()))
        }
        _ => return Ok(None),
    }))
}

fn scc(wave: &Wave) -> Outcome<bool> {
    Ok(wave.scalar(SCC)?.defined("a branch")? != 0)
}

fn any_vcc(wave: &Wave) -> Outcome<bool> {
    let vcc = wave.pair(VCC)?;
    Ok(vcc.bits & !vcc.undefined != 0 || vcc.defined("a branch")? != 0)
}

fn branch(syntax: &mut Syntax, is_taken: fn(&Wave) -> Outcome<bool>) -> Outcome<Action> {
    syntax.word()?;
    let target = syntax.target.ok_or_else(|| unknown("a target outside the kernel"))?;
    Ok(action(move |wave, _| {
        if is_taken(wave)? {
            wave.next = target;
        }
        Ok(())
    }))
}

fn get_pc(target: usize) -> Action {
    action(move |wave, machine| {
        let own = machine.kernel.instructions()[wave.next - 1].address();
        wave.set_pair(target, Tracked::known(machine.image + own + 4))
    })
}

fn set_pc(source: usize) -> Action {
    action(move |wave, machine| {
        let address = wave.pair(source)?.defined("a branch")?.wrapping_sub(machine.image);
        let index = machine.kernel.instructions().binary_search_by_key(&address, |it| it.address());
        wave.next = index.map_err(|_| Fault::Illegal("jumps out of the kernel"))?;
        Ok(())
    })
}

fn wait(syntax: &mut Syntax) -> Outcome<Action> {
    // A counter's largest value means no wait. Only graphics count in `expcnt`.
    let vm = syntax.number("vmcnt")?.filter(|&count| count < 63);
    let lgkm = syntax.number("lgkmcnt")?.filter(|&count| count < 15);
    syntax.number("expcnt")?;
    let scalar = lgkm.filter(|&count| count == 0);
    let waits = [(Queue::Vector, vm), (Queue::Lds, lgkm), (Queue::Scalar, scalar)];
    Ok(action(move |wave, _| {
        for (queue, outstanding) in waits {
            if let Some(outstanding) = outstanding {
                wave.wait(queue, outstanding as u32);
            }
        }
        Ok(())
    }))
}

fn enter(state: State) -> Action {
    action(move |wave, _| {
        wave.state = state;
        Ok(())
    })
}
