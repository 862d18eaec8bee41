//! BIP129's descriptor record: a version, a descriptor, its paths and its first address.

use miniscript::descriptor::checksum::verify_checksum;

use super::shape::statements;
use super::{LineError, ListError, NewWatch, starts_at};
use crate::input::spelling::RECEIVE_AND_CHANGE;
use crate::input::target::Meaning;
use crate::input::{TargetError, TargetReader};

pub(super) fn recognises(text: &str) -> bool {
    statements(text).next().is_some_and(|(_, line)| line.starts_with("BSMS "))
}

pub(super) fn parse(text: &str, targets: &mut TargetReader) -> Result<Vec<NewWatch>, ListError> {
    let mut lines = statements(text);
    let mut next = |what| lines.next().ok_or(ListError::Incomplete(what));
    if next("its version")?.1 != "BSMS 1.0" {
        return Err(ListError::Unsupported("this version of BSMS"));
    }
    let (number, template) = next("its descriptor")?;
    let refuse = |cause: TargetError| LineError::from(cause).at(number);
    // A signer's own record has a token here, and then its key.
    if !template.contains('(') {
        return Err(refuse(TargetError::CosignerKey));
    }
    let template = verify_checksum(template).map_err(|_| refuse(TargetError::Checksum))?;
    let (paths_line, paths) = next("its paths")?;
    let (address_line, address) = next("its first address")?;
    if let Ok((surplus, _)) = next("") {
        return Err(LineError::Expected("nothing after the first address").at(surplus));
    }

    let descriptor = if paths.eq_ignore_ascii_case("No path restrictions") {
        template.to_owned()
    } else {
        let expected = LineError::Expected("paths such as /0/*,/1/*").at(paths_line);
        template.replace("/**", &multipath(paths).ok_or(expected)?)
    };
    // Nunchuk writes KEY/* for a wallet with the usual two branches. The first address decides.
    let with_branches = descriptor.replace("/*", RECEIVE_AND_CHANGE);
    let readings = [
        (&descriptor, Meaning::Wallet),
        (&with_branches, Meaning::Wallet),
        (&descriptor, Meaning::Literal),
    ];
    for (attempt, (descriptor, meaning)) in readings.into_iter().enumerate() {
        let target = match targets.parse_as(descriptor, meaning) {
            Err(_) if attempt > 0 => continue,
            target => target.map_err(refuse)?,
        };
        let is_meant = starts_at(&target, address, targets.network());
        if is_meant.map_err(|cause| LineError::from(cause).at(address_line))? {
            return Ok(vec![target.into()]);
        }
    }
    Err(ListError::FirstAddress)
}

/// Turns `/0/*,/1/*` into `/<0;1>/*`. The paths may share any steps before the one that differs.
fn multipath(paths: &str) -> Option<String> {
    let split = |path| {
        let path = str::trim(path).strip_suffix("/*")?;
        let mut steps = path.strip_prefix('/')?.split('/');
        path.rsplit_once('/').filter(|_| steps.all(|step| step.parse::<u32>().is_ok()))
    };
    let (starts, steps): (Vec<_>, Vec<_>) =
        paths.split(',').take(100).map(split).collect::<Option<_>>()?;
    let start = starts.first().filter(|first| starts.iter().all(|start| start == *first))?;
    Some(match steps[..] {
        [only] => format!("{start}/{only}/*"),
        _ => format!("{start}/<{}>/*", steps.join(";")),
    })
}
