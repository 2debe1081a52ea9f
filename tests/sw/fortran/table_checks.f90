! The module kiwicha_lj in the format table: curves of each kind, charges and exclusions.
program table_checks
  use, intrinsic :: iso_fortran_env, only: dp => real64
  use kiwicha_lj
  implicit none
  real(dp) :: x(3, 3) = 0, f(3, 3), expected
  type(lj_curve) :: curves(2, 2)
  type(lj_engine) :: engine
  type(lj_report) :: found
  integer :: stat

  call lj_open(engine, './kiwicha_lj_engine.so', stat)
  if (stat /= lj_ok) error stop lj_message(stat)
  x(1, :) = [0.0_dp, 1.0_dp, 2.5_dp]
  curves(1, 1) = lj_curve(cutoff=3, epsilon=1, sigma=1)
  curves(1, 2) = lj_sampled(morse, 3.0_dp)
  curves(2, 1) = curves(1, 2)
  curves(2, 2) = lj_curve(cutoff=3)

  call lj_forces(engine, x, curves, f, found, stat, species=[1, 1, 2], charges=[1.0_dp, -2.0_dp, 0.5_dp], &
                 coulomb=lj_sampled(bare, 3.0_dp), exclusions=reshape([2, 1], [2, 1]))
  if (stat /= lj_ok) error stop lj_message(found)
  expected = 0.5_dp / 2.5_dp - 1 / 1.5_dp
  if (abs(found%coulomb_energy - expected) > 1e-5_dp .or. found%pairs /= 2) error stop 'charges'
  if (abs(found%energy - expected - morse(1.5_dp) - morse(2.5_dp)) > 1e-5_dp) error stop 'energy'
  expected = (morse(2.5001_dp) - morse(2.4999_dp)) / 2e-4_dp - 0.5_dp / 2.5_dp**2
  if (abs(f(1, 1) - expected) > 3e-5_dp) error stop 'force'

  call lj_forces(engine, x, curves, f, found, stat, exclusions=reshape([0, 1], [2, 1]))
  if (stat /= lj_bad_argument .or. index(lj_message(found), 'exclusion of 0 and 1') == 0) error stop 'atoms count from 1'
  curves(1, 2)%energy = [1.0_dp]
  call lj_forces(engine, x, curves, f, found, stat)
  if (stat /= lj_bad_argument .or. index(lj_message(found), 'one length') == 0) error stop 'columns'
  call lj_close(engine)

contains

  real(dp) function morse(r)
    real(dp), intent(in) :: r
    morse = exp(-10 * (r - 1.12_dp)) - 2 * exp(-5 * (r - 1.12_dp))
  end function

  real(dp) function bare(r)
    real(dp), intent(in) :: r
    bare = 1 / r
  end function

end program
