//! Finds the brokers' addresses in responses, and replaces them.

use bytes::Bytes;

use super::api::{Api, Header};
use super::{Decoder, Field, Rope, Splice};
use crate::Result;

/// A broker's address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) node: i32,
    pub(crate) host: String,
    pub(crate) port: i32,
}

/// Returns the address that clients are told in place of a broker's own.
pub(crate) type Advertise<'a> = &'a dyn Fn(&Endpoint) -> Result<Endpoint>;

/// Replaces the addresses in a response to Metadata, FindCoordinator or DescribeCluster.
pub(crate) fn readdress(header: Header, response: &Bytes, advertise: Advertise<'_>) -> Result<Rope> {
    let mut body = header.response_body(response)?;
    let endpoints = match header.api {
        Api::Metadata => in_metadata(header, &mut body)?,
        Api::FindCoordinator => in_find_coordinator(header, &mut body)?,
        _ => in_describe_cluster(header, &mut body)?,
    };
    replace(header, Splice::new(response), endpoints, advertise)
}

/// Replaces the addresses of new leaders, which end a response to Produce or Fetch. `body` is at its tagged fields.
pub(super) fn readdress_leaders(
    header: Header,
    response: &Bytes,
    mut body: Decoder<'_>,
    advertise: Advertise<'_>,
) -> Result<Option<Field<Rope>>> {
    let Some(Field { value: contents, range }) = body.first_tag()? else { return Ok(None) };
    let endpoints = list(&mut Decoder::new(&response[..contents.end], contents.start, true), Decoder::skip_string)?;
    let contents = replace(header, Splice::within(response, contents), endpoints, advertise)?;
    let length = header.encoder().unsigned_varint(contents.len() as u64);
    Ok(Some(Field { value: Rope::from(length).then(contents), range }))
}

/// Reads a response to Metadata up to the end of its brokers.
pub(super) fn in_metadata(header: Header, body: &mut Decoder<'_>) -> Result<Vec<Field<Endpoint>>> {
    body.skip_if(header.version >= 3, 4)?;
    list(body, |rack| if header.version >= 1 { rack.skip_string() } else { Ok(()) })
}

fn in_find_coordinator(header: Header, body: &mut Decoder<'_>) -> Result<Vec<Field<Endpoint>>> {
    body.skip_if(header.version >= 1, 4)?;
    if header.version >= 4 {
        let coordinators = body.array(|coordinator| {
            coordinator.skip_string()?;
            let endpoint = endpoint(coordinator)?;
            coordinator.i16()?;
            coordinator.skip_string().map(|()| endpoint)
        })?;
        return Ok(coordinators.into_iter().map(|coordinator| coordinator.value).collect());
    }
    body.i16()?;
    if header.version >= 1 {
        body.skip_string()?;
    }
    Ok(vec![endpoint(body)?])
}

fn in_describe_cluster(header: Header, body: &mut Decoder<'_>) -> Result<Vec<Field<Endpoint>>> {
    const CONTROLLERS: i8 = 2;
    body.take(4 + 2)?;
    body.skip_string()?;
    if header.version >= 1 && body.i8()? == CONTROLLERS {
        return Ok(Vec::new());
    }
    body.skip_string()?;
    body.i32()?;
    list(body, |rest| rest.skip_string().and_then(|()| rest.skip_if(header.version >= 2, 1)))
}

/// Reads an array of structures that begin with an endpoint. `skip_rest` passes over the rest of one.
fn list<'a>(
    body: &mut Decoder<'a>,
    skip_rest: impl Fn(&mut Decoder<'a>) -> Result<()>,
) -> Result<Vec<Field<Endpoint>>> {
    let brokers = body.array(|broker| endpoint(broker).and_then(|endpoint| skip_rest(broker).map(|()| endpoint)))?;
    Ok(brokers.into_iter().map(|broker| broker.value).collect())
}

fn endpoint(body: &mut Decoder<'_>) -> Result<Field<Endpoint>> {
    body.field(|body| Ok(Endpoint { node: body.i32()?, host: body.string()?.into(), port: body.i32()? }))
}

fn replace(
    header: Header,
    mut splice: Splice<'_>,
    endpoints: Vec<Field<Endpoint>>,
    advertise: Advertise<'_>,
) -> Result<Rope> {
    // An answer that has no broker to name holds a placeholder.
    for real in endpoints.into_iter().filter(|it| it.value.node >= 0 && !it.value.host.is_empty()) {
        let Endpoint { node, host, port } = advertise(&real.value)?;
        splice.replace(real.range, header.encoder().i32(node).string(&host).i32(port));
    }
    Ok(splice.finish())
}
